"""The `Family` interface: how an observation y depends on its linear predictor a."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from refimpl.model.arrays import Array, Flags, Namespace, Node, Random, Shape
from refimpl.model.errors import InputError
from refimpl.model.inspector import Inspector


class Family(Node, ABC):
    """The distribution of y given its predictor a, written once for both back ends.

    A subclass needs `mean`, `variance` and `log_density`. The mean must never fall as a rises, and
    the log density must be concave in a. An `Integrator` learns only through the mean, so a family
    whose mean is flat needs `MomentMatching`. The other methods have defaults, which the built-in
    families replace with closed forms. `accel.testing.cross_check(family=...)` tests all of this.

    Every formula is elementwise, and its `y` and `a` broadcast. It computes with `xp`, which is
    NumPy in `refimpl` and JAX in `accel`, so it chooses by `xp.where` and never by `if`. Besides
    NumPy's functions, `xp` has `softplus`, `expit`, `gammaln`, `ndtr`, `log_ndtr`, `ndtri`,
    `erfcx`, `logsumexp`, `gammaincc` and `betainc`.

    Attributes
    ----------
    support : str
        What an error says of a y that cannot occur.
    discrete : bool
        Whether y is a whole number, 0 or more.
    takes_exposure : bool
        Whether the mean is proportional to exp(a), so that rows may give an `exposure`.
    predictor_shape : tuple
        () when a row has one predictor. `Categorical` alone has (k,).
    """

    support: ClassVar[str] = "a value that the family can produce"
    discrete: ClassVar[bool] = False
    takes_exposure: ClassVar[bool] = False
    predictor_shape: Shape = ()

    @abstractmethod
    def mean(self, xp: Namespace, a: Array) -> Array:
        """Give E[y | a].

        Parameters
        ----------
        xp
            The array namespace.
        a : any shape
            Predictors.

        Returns
        -------
        shaped like a
        """

    @abstractmethod
    def variance(self, xp: Namespace, a: Array) -> Array:
        """Give Var[y | a].

        Parameters
        ----------
        xp, a
            As for `mean`.

        Returns
        -------
        shaped like a
        """

    @abstractmethod
    def log_density(self, xp: Namespace, y: Array, a: Array) -> Array:
        """Give log p(y | a), with its normalising constant.

        Parameters
        ----------
        xp, a
            As for `mean`. Quadrature may try predictors as far out as the prior reaches.
        y : broadcasts with a
            Observations.

        Returns
        -------
        shaped like y + a
            It is not finite where y cannot occur, unless `supports` says where that is.
        """

    def supports(self, xp: Namespace, y: Array) -> Flags:
        """Say whether each y can occur. By default, that is where `log_density` is finite.

        Parameters
        ----------
        xp, y
            As for `log_density`.

        Returns
        -------
        booleans shaped like y
        """
        return xp.isfinite(self.log_density(xp, y, xp.zeros_like(y)))

    def mean_slope(self, xp: Namespace, a: Array) -> Array:
        """Give d E[y | a] / da. By default `refimpl` takes differences, and `accel` autodiff.

        Parameters
        ----------
        xp, a
            As for `mean`.

        Returns
        -------
        shaped like a
        """
        return xp.derivative(lambda a: self.mean(xp, a), a)

    def score(self, xp: Namespace, y: Array, a: Array) -> Array:
        """Give d log p(y | a) / da, by default as `mean_slope` does.

        Parameters
        ----------
        xp, y, a
            As for `log_density`.

        Returns
        -------
        shaped like y + a
        """
        return xp.derivative(lambda a: self.log_density(xp, y, a), a)

    def curvature(self, xp: Namespace, y: Array, a: Array) -> Array:
        """Give -d2 log p(y | a) / da2, which is never negative, by default as `mean_slope` does.

        Parameters
        ----------
        xp, y, a
            As for `log_density`.

        Returns
        -------
        shaped like y + a
        """
        return -xp.derivative(lambda a: self.score(xp, y, a), a)

    def bend(self, xp: Namespace, y: Array) -> Array:
        """Give roughly the predictor that y points to, where quadrature crowds its nodes.

        Parameters
        ----------
        xp, y
            As for `log_density`.

        Returns
        -------
        shaped like y
            By default, zeros.
        """
        return xp.zeros_like(y)

    def statistic(self, xp: Namespace, y: Array) -> Array:
        """Give the form of y that `mean` and `variance` describe.

        Parameters
        ----------
        xp, y
            As for `log_density`.

        Returns
        -------
        shaped like y, then `predictor_shape`
            y itself, or for classes its one-hot row.
        """
        return y

    def marginal_moments(
        self, xp: Namespace, mean: Array, variance: Array
    ) -> tuple[Array, Array] | None:
        """Give E[y] and Var[y] when a ~ N(mean, variance), if there is a closed form.

        Parameters
        ----------
        xp
            As for `mean`.
        mean, variance : (rows,)

        Returns
        -------
        two arrays (rows,), or None
            With None, which is the default, they are found by quadrature.
        """
        return None

    def cdf(self, xp: Namespace, y: Array, a: Array) -> Array:
        """Give P(Y <= y | a), which intervals of y need.

        Parameters
        ----------
        xp, y, a
            As for `log_density`.

        Returns
        -------
        shaped like y + a

        Raises
        ------
        InputError
            Unless the subclass defines it.
        """
        raise InputError(f"intervals of y need {type(self).__name__} to define cdf(xp, y, a)")

    def sample(self, xp: Namespace, random: Random, a: Array) -> Array:
        """Draw one y for each predictor, as samples and simulation need.

        Parameters
        ----------
        xp, a
            As for `mean`.
        random
            Has these methods of a `numpy.random.Generator`: `standard_normal(size)`,
            `random(size)`, `gumbel(size=)`, `standard_gamma(shape)`, `poisson` and `binomial`.

        Returns
        -------
        shaped like a

        Raises
        ------
        InputError
            Unless the subclass defines it.
        """
        raise InputError(f"sampling y needs {type(self).__name__} to define sample(xp, random, a)")

    def _with_trials(self, trials: Array) -> Self:
        raise InputError(f"trials applies to Binomial, not to {type(self).__name__}")

    def for_rows(self, trials: Array | None) -> Self:
        """Give the family of rows that may state their own numbers of trials.

        Parameters
        ----------
        trials : (rows,) or None

        Returns
        -------
        Family

        Raises
        ------
        InputError
            If there are trials, and the family is not `Binomial`.
        """
        return self if trials is None else self._with_trials(trials)

    def checked(self, inspector: Inspector) -> Self:
        """Validate the family's parameters. By default, nothing is checked.

        Parameters
        ----------
        inspector
            Turns them into arrays, as in `inspector.positive_scalar("shape", self.shape)`.

        Returns
        -------
        Family
            The same family, with those arrays.
        """
        return self
