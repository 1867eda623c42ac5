"""How a family's sites and means are found: by the kernel, or for a user's own by `refimpl`."""

from abc import ABC, abstractmethod

import numpy as np

from cmgf.arrays import Floats
from cmgf.kernel.buffers import records_of
from cmgf.kernel.compiling import loop
from cmgf.kernel.layout import Records
from cmgf.kernel.restraint import NEGLIGIBLE_SHARE, restrained
from refimpl import (
    Bernoulli,
    Binomial,
    Categorical,
    Family,
    NegativeBinomial,
    Normal,
    Poisson,
    Predictive,
    Site,
)
from refimpl.model.arrays import NUMPY
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows
from refimpl.propagation import Matcher
from refimpl.tilted.matching import match_moments

_COMPILED = (Bernoulli, Binomial, Categorical, NegativeBinomial, Normal, Poisson)


class Rule(ABC):
    """Fills in `Records` whose predictors are known. An address is 0 if only Python can."""

    match_address = expect_address = 0

    @abstractmethod
    def match(self, records: Records, start: int, stop: int) -> None:
        """Write the sites and log Z of the rows from `start` to `stop`."""

    @abstractmethod
    def expect(self, records: Records, start: int, stop: int, usual: float) -> None:
        """Write E[y] of those rows. Unless `usual` is NaN, they are `restrained` toward it."""


class CompiledRule(Rule):
    """The kernel's loops `match_NAME` and `expect_NAME`, given those names' last parts."""

    def __init__(self, matching: str, expecting: str) -> None:
        self._match, self._expect = f"match_{matching}", f"expect_{expecting}"

    @property
    def match_address(self) -> int:  # type: ignore[override]
        return loop(self._match).address

    @property
    def expect_address(self) -> int:  # type: ignore[override]
        return loop(self._expect).address

    def match(self, records: Records, start: int, stop: int) -> None:
        loop(self._match).run(records.address, start, stop)

    def expect(self, records: Records, start: int, stop: int, usual: float) -> None:
        loop(self._expect).run(records.address, start, stop, usual)


class ReferenceRule(Rule):
    """Any family with one predictor."""

    def __init__(self, family: Family) -> None:
        self._family = family

    def _trials(self, records: Records, rows: slice) -> Floats | None:
        return records.trials[rows] if isinstance(self._family, Binomial) else None

    def match(self, records: Records, start: int, stop: int) -> None:
        at = slice(start, stop)
        rows = Rows(records.y[at], weights=records.weights[at], trials=self._trials(records, at))
        likelihood = Likelihood.of(NUMPY, self._family, rows)
        for m in range(len(records.noises)):
            predictor = records.means[at, m, 0], records.variances[at, m, 0, 0]
            site, records.log_z[at, m] = match_moments(likelihood, *predictor)
            records.precisions[at, m, 0, 0], records.shifts[at, m, 0] = site

    def expect(self, records: Records, start: int, stop: int, usual: float) -> None:
        at = slice(start, stop)
        records.expected[at] = 0
        for m, shares in enumerate(records.shares[at].T):
            predictor = records.means[at, m, 0], records.variances[at, m, 0, 0]
            mean, variance = np.vectorize(restrained, "dd")(usual + records.offsets[at], *predictor)
            with np.errstate(over="ignore", invalid="ignore"):
                means = Predictive(self._family, mean, variance, self._trials(records, at)).mean()
            records.expected[at, 0] += shares * np.where(shares > NEGLIGIBLE_SHARE, means, 0)


def rule_for(family: Family, weighted: bool, is_joint: bool = True) -> Rule:
    """The rule for rows of this family, any of which has a weight other than 1 if `weighted`.

    Unless `is_joint`, the predictors of a row's classes are independent.
    """
    if type(family) not in _COMPILED or getattr(family, "link", "logit") != "logit":
        return ReferenceRule(family)
    name = (
        type(family).__name__ if is_joint or not family.predictor_shape else "independent_classes"
    )
    # Labels of any weight need more compiling than those of weight 1.
    is_weighted_label = weighted and isinstance(family, Bernoulli | Categorical)
    return CompiledRule(f"weighted_{name}" if is_weighted_label else name, name)


def has_weights(rows: Rows) -> bool:
    """Whether any of the rows has a weight other than 1."""
    return rows.weights is not None and bool((rows.weights != 1).any())


def noise_of(family: Family) -> float:
    """A Normal's variance or a negative binomial's dispersion, and otherwise 1."""
    if isinstance(family, Normal):
        return float(family.noise)
    return float(family.dispersion) if isinstance(family, NegativeBinomial) else 1.0


def site_matcher(family: Family, rows: Rows, is_joint: bool = True) -> Matcher:
    """`match_moments` for these rows. Their sites have the shapes of their predictors' moments."""
    rule = rule_for(family, has_weights(rows), is_joint)
    records = records_of(rows, family, np.array([noise_of(family)]), is_joint)

    def match(means: Floats, variances: Floats) -> tuple[Site, Floats]:
        records.means[:] = means.reshape(records.means.shape)
        records.variances[:] = variances.reshape(records.variances.shape)
        rule.match(records, 0, len(rows))
        precisions, shifts = records.precisions.copy(), records.shifts.copy()
        site = Site(precisions.reshape(variances.shape), shifts.reshape(means.shape))
        return site, records.log_z[:, 0].copy()

    return match
