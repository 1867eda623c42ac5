"""The `Family` interface: how an observation y depends on its linear predictor a."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from refimpl.model.arrays import Array, Namespace, Node
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector


class Family(Node, ABC):
    """The distribution of y given a, written once over the array namespace `xp`.

    A subclass needs `mean`, `variance` and `log_density`, each elementwise. The mean must rise
    with a and the log density must be concave in a. The other methods have defaults, which
    the built-in families replace with closed forms.
    """

    support: ClassVar[str] = "a value that the family can produce"
    discrete: ClassVar[bool] = False
    takes_exposure: ClassVar[bool] = False

    @property
    def predictor_shape(self) -> tuple[int, ...]:
        """() when a row has one predictor, (k,) when it has k."""
        return ()

    @abstractmethod
    def mean(self, xp: Namespace, a: Array) -> Array:
        """E[y | a]."""

    @abstractmethod
    def variance(self, xp: Namespace, a: Array) -> Array:
        """Var[y | a]."""

    @abstractmethod
    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        """log p(y | a), with its normalising constant."""

    def supports(self, xp: Namespace, y: Array) -> Array:
        """Whether each y can occur."""
        return xp.isfinite(self.log_density(xp, y, xp.zeros_like(y)))

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        """d E[y | a] / da."""
        return xp.derivative(lambda a: self.mean(xp, a), a)

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        """d log p(y | a) / da."""
        return xp.derivative(lambda a: self.log_density(xp, y, a), a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        """-d2 log p(y | a) / da2."""
        return -xp.derivative(lambda a: self.score(xp, y, a), a)

    def bend(self, xp: Namespace, y: Array) -> Array:
        """Roughly the predictor that y points to. Quadrature crowds its nodes there."""
        return xp.zeros_like(y)

    def statistic(self, xp: Namespace, y: Array) -> Array:
        """The form of y that `mean` and `variance` describe."""
        return y

    def marginal_moments(self, xp: Namespace, mean: Array, variance: Array) -> Array | None:
        """(E[y], Var[y]) when a ~ N(mean, variance), if there is a closed form."""
        return None

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        """P(Y <= y | a)."""
        raise InputError(f"intervals of y need {type(self).__name__} to define cdf(xp, y, a)")

    def sample(self, xp: Namespace, random: Any, a: Array) -> Array:
        """One y for each a. `random` draws as a `numpy.random.Generator` does."""
        raise InputError(f"sampling y needs {type(self).__name__} to define sample(xp, random, a)")

    def with_trials(self, trials: Array) -> Self:
        """The family for rows that state their own number of trials."""
        raise InputError(f"trials applies to Binomial, not to {type(self).__name__}")

    def for_rows(self, trials: Array) -> Self:
        """`with_trials`, if the rows have any."""
        return self if trials is None else self.with_trials(trials)

    def checked(self, inspector: Inspector) -> Self:
        """The same family, with its parameters validated."""
        return self
