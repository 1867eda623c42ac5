"""How a bank of drift rates is weighted by its members' recent predictions."""

import numpy as np

from refimpl.model.arrays import Array

# Variance per unit of time, for weights on standardised columns.
RATES = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
# The estimators' bank also has members in which the intercept alone moves, at these rates.
INTERCEPT_RATES = (1e-5, 1e-4, 1e-3, 1e-2)
# The share of its score that a member keeps from one row to the next: about 500 rows count.
RETENTION = 0.998


def running_scores(start: Array, log_predictives: Array, retention: float = RETENTION) -> Array:
    """Each member's score before each row and after the last, (rows + 1, members).

    score <- retention * score + log p(y), and the members' weights are the softmax of the scores.
    """
    scores = np.vstack([start, log_predictives])
    # The recursion by doubling: after a pass, each row holds the last 2 * span rows' terms.
    span = 1
    while span < len(scores) and retention**span > 1e-18:
        scores[span:] += retention**span * scores[:-span]
        span *= 2
    return scores
