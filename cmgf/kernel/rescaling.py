"""What becomes of one weight when its input's scale changes and its prior stays as it was."""


def rescaled(mean: float, variance: float, prior: float, growth: float) -> tuple[float, float]:
    """The weight's mean and variance once the scale has grown by this factor. `prior` is N(0, it).

    What the rows said of the weight is carried into the new units, and meets the prior there.
    """
    from_rows = max(1 / variance - 1 / prior, 0.0) / growth**2
    new_variance = 1 / (from_rows + 1 / prior)
    return new_variance * mean / (variance * growth), new_variance
