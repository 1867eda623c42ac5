"""The softmax family: one predictor for each class, along the last axis of a."""

from dataclasses import dataclass

from refimpl.model.arrays import Array, Flags, Namespace, Random
from refimpl.model.families.base import Family
from refimpl.model.inspector import whole_number


@dataclass(frozen=True, eq=False)
class Categorical(Family):
    """P(y = k | a) = softmax(a)[k], with y given as 0 .. classes - 1 or as one-hot rows.

    With p input columns there are classes * p weights: class 0's, then class 1's, and so on. A
    predictor has one entry for each class, along its last axis, and a variance has two such axes.

    Parameters
    ----------
    classes
        How many there are, 2 or more.

    Raises
    ------
    InputError
        If `classes` is not such a number.
    """

    classes: int
    static = ("classes",)
    support = "a Categorical label must be a whole number from 0 to classes - 1, or a one-hot row"
    discrete = True

    def __post_init__(self) -> None:
        whole_number("classes", self.classes, 2)

    @property
    def predictor_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """(classes,)."""
        return (self.classes,)

    def statistic(self, xp: Namespace, y: Array) -> Array:
        y = xp.asarray(y)
        return (y[..., None] == xp.arange(self.classes, dtype=y.dtype)).astype(y.dtype)

    def mean(self, xp: Namespace, a: Array) -> Array:
        odds = xp.exp(a - xp.max(a, axis=-1, keepdims=True))
        return odds / xp.sum(odds, axis=-1, keepdims=True)

    def variance(self, xp: Namespace, a: Array) -> Array:
        # diag(p) - p p', with the diagonal summed from the rest: p - p^2 cancels near p = 1.
        p = self.mean(xp, a)
        identity = xp.eye(self.classes, dtype=p.dtype)
        pairs = p[..., :, None] * p[..., None, :] * (1 - identity)
        return identity * xp.sum(pairs, axis=-1, keepdims=True) - pairs

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        return self.variance(xp, a)

    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        return xp.sum(self.statistic(xp, y) * a, axis=-1) - xp.logsumexp(a, axis=-1)

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        return self.statistic(xp, y) - self.mean(xp, a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        return self.variance(xp, a)

    def supports(self, xp: Namespace, y: Array) -> Flags:
        return (y >= 0) & (y < self.classes) & (y == xp.floor(y))

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        return 1.0 * xp.argmax(a + random.gumbel(size=a.shape), axis=-1)


def log_odds(xp: Namespace, a: Array) -> Array:
    """Each class's log odds against all the others."""
    scaled = a - xp.max(a, axis=-1, keepdims=True)
    others = xp.exp(scaled) @ (1 - xp.eye(a.shape[-1], dtype=a.dtype))
    return scaled - xp.log(xp.maximum(others, xp.limits(a).tiny))
