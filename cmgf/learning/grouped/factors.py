"""What the rows say of a grouped belief's weights, apart from any prior.

Shapes use k for the classes, which are independent, d for the ordinary weights of each, and L for
the levels. A factor is written about a base, in variables t and e that the base makes independent:

    ordinary weights = mean + root t        levels = level_means + couplings t + e

In those the rows' precision is nearly diagonal, so that little cancels when the levels are
integrated out.
"""

from typing import NamedTuple, Self

import numpy as np

from cmgf.arrays import Array3, Floats, Matrix
from cmgf.learning.factors import Product
from cmgf.learning.grouped.links import Links
from cmgf.learning.prior import Independent
from refimpl.linalg import inverse_root

# A weight that its prior fixes has this variance here, so that every root has an inverse.
LEAST_VARIANCE = 1e-200
_ROUNDING = 1e-5


class Grouped(NamedTuple):
    """A `refimpl.GroupedGaussian` for each class, with its couplings on t."""

    mean: Matrix  # (k, d)
    root: Array3  # (k, d, d)
    level_means: Matrix  # (k, L)
    couplings: Array3  # (k, L, d)
    diagonal: Matrix  # (k, L), the variance of e
    # (k, L), each level's precision if every other weight were known. Only a product has it.
    own_precisions: Matrix | None = None

    @classmethod
    def of(cls, prior: Independent, size: int) -> Self:
        """A prior, whose first `size` weights in each class are the ordinary ones."""
        means, variances = prior.means, np.maximum(prior.variances, LEAST_VARIANCE)
        root = np.sqrt(variances[:, :size, None]) * np.eye(size)
        diagonal = variances[:, size:]
        couplings = np.zeros((*diagonal.shape, size))
        return cls(means[:, :size], root, means[:, size:], couplings, diagonal, 1 / diagonal)

    @property
    def means(self) -> Matrix:
        """Of all the weights, (k, d + L)."""
        return np.hstack([self.mean, self.level_means])

    @property
    def variances(self) -> Matrix:
        """Of all the weights, (k, d + L)."""
        levels = self.diagonal + np.vecdot(self.couplings, self.couplings)
        return np.hstack([np.vecdot(self.root, self.root), levels])

    def mapped(self, matrix: Matrix) -> Self:
        """The belief about `matrix` times the ordinary weights."""
        return self._replace(mean=self.mean @ matrix.T, root=matrix @ self.root)

    def log_volume(self) -> float:
        """Half the log determinant of the covariance."""
        return float(np.linalg.slogdet(self.root)[1].sum() + np.log(self.diagonal).sum() / 2)


class Sums(NamedTuple):
    """The log of a factor is shift't + level_shifts'e less half of a quadratic form in (t, e)."""

    precision: Array3  # (k, d, d), of t
    shift: Matrix  # (k, d)
    cross: Array3  # (k, L, d), between e and t
    level_precisions: Matrix  # (k, L)
    level_shifts: Matrix  # (k, L)
    links: Links | None = None  # between levels, numbered class by class

    @classmethod
    def flat(cls, base: Grouped) -> Self:
        """The sums of no rows."""
        shaped = base.root, base.mean, base.couplings, base.diagonal, base.diagonal
        return cls(*(np.zeros(array.shape) for array in shaped))  # type: ignore[arg-type]

    @classmethod
    def of_prior(cls, prior: Independent, base: Grouped) -> Self:
        """A prior as a factor about the base."""
        size, precisions = base.mean.shape[1], _precisions(prior)
        pulls = precisions * (prior.means - base.means)
        cross = precisions[:, size:, None] * base.couplings
        precision = base.root.mT @ (precisions[:, :size, None] * base.root)
        precision += base.couplings.mT @ cross
        shift = _times(base.root.mT, pulls[:, :size]) + _times(base.couplings.mT, pulls[:, size:])
        return cls(precision, shift, cross, precisions[:, size:], pulls[:, size:])

    def times(self, other: Self) -> Self:
        """The sums of both factors."""
        ours, theirs = self.links, other.links
        links = ours.plus(theirs) if ours and theirs else ours or theirs
        return type(self)(*map(np.add, self[:-1], other[:-1]), links)  # type: ignore[call-arg, arg-type]

    def raised(self, power: float) -> Self:
        links = self.links and self.links._replace(pairs=power * self.links.pairs)
        return type(self)(*(power * array for array in self[:-1]), links)  # type: ignore[call-arg, arg-type]

    def twice_log(self, t: Matrix, e: Matrix) -> float:
        """Twice the log of the factor at a point."""
        on_levels = 2 * (self.level_shifts - _times(self.cross, t)) - self.level_precisions * e
        total = np.vdot(2 * self.shift - _times(self.precision, t), t) + np.vdot(on_levels, e)
        return float(total - (2 * e.ravel() @ (self.links.pairs @ e.ravel()) if self.links else 0))


class GroupedFactor(NamedTuple):
    """The counterpart of `RowsFactor`, with the same methods."""

    base: Grouped
    sums: Sums
    misfit: float

    @classmethod
    def within(cls, posterior: Grouped, prior: Independent, chi_square: float) -> Self:
        """posterior / prior. `chi_square` is the misfit plus the mean's squared prior distance."""
        precision, shift, cross, level_precisions, level_shifts, _ = Sums.of_prior(prior, posterior)
        sums = Sums(
            np.eye(shift.shape[1]) - precision,
            -shift,
            np.negative(cross, out=cross),
            np.maximum(1 / posterior.diagonal - level_precisions, 0),
            -level_shifts,
        )
        distance = np.sum(_precisions(prior) * (posterior.means - prior.means) ** 2)
        return cls(posterior, sums, chi_square - float(distance))

    def raised(self, power: float) -> Self:
        return type(self)(self.base, self.sums.raised(power), power * self.misfit)

    def cleaned(self) -> Self:
        """The factor as it is, since `times` sees to any negative precision."""
        return self

    def rescaled(self, back: Matrix, forward: Matrix, prior: Independent) -> Self:
        return self._replace(base=self.base.mapped(forward))

    def times(self, prior: Independent) -> Product[Grouped]:
        base, size = self.base, self.base.mean.shape[1]
        precisions = _precisions(prior)
        whole = self.sums.times(Sums.of_prior(prior, base))
        slopes, offsets, precision, shift = _without_levels(whole)
        of_prior = base.root.mT @ (precisions[:, :size, None] * base.root)
        root_t, t = _ordinary_posterior((precision + precision.mT) / 2, shift, of_prior)
        e = offsets - _times(slopes, t)

        informative = self.sums.level_precisions
        if links := self.sums.links:
            informative = links.informative(informative.ravel(), precisions[:, size:].ravel())
        diagonal = 1 / (informative.reshape(e.shape) + precisions[:, size:])
        moves = np.hstack([_times(base.root, t), _times(base.couplings, t) + e])
        gaps = base.means - prior.means + moves
        if len(gaps) > 1:
            # The rows say nothing of a shift common to all classes, so the prior alone decides it.
            gaps -= np.average(gaps, axis=0, weights=precisions)
        means, couplings = (
            prior.means + gaps,
            np.subtract(base.couplings, slopes, out=slopes) @ root_t,
        )
        belief = Grouped(
            means[:, :size],
            base.root @ root_t,
            means[:, size:],
            couplings,
            diagonal,
            whole.level_precisions,
        )
        misfit = max(self.misfit - self.sums.twice_log(t, e), 0)
        return Product(belief, gaps * np.sqrt(precisions), belief.variances * precisions, misfit)


def _precisions(prior: Independent) -> Matrix:
    return 1 / np.maximum(prior.variances, LEAST_VARIANCE)


def _times(matrices: Array3, vectors: Matrix) -> Matrix:
    """Each class's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def _ordinary_posterior(
    precision: Array3, shift: Matrix, of_prior: Array3
) -> tuple[Array3, Matrix]:
    """The root and the mean of t, whose `precision` includes that `of_prior`.

    A filter drops the links between a row's levels. What is left when the prior is divided out of
    such a belief can have a negative precision, and a slope to match. That precision is then taken
    as zero, and the mean may go only a little way.
    """
    strengths, axes = np.linalg.eigh(precision - of_prior)
    is_negative = strengths < -_ROUNDING * (1 + _ROUNDING * abs(strengths).max(initial=0))
    precision = precision - (axes * (is_negative * strengths)[:, None]) @ axes.mT
    root = np.array([inverse_root(each) for each in precision]) if shift.size else precision
    t = _times(root, _times(root.mT, shift))
    return root, t / max(float(np.linalg.norm(t)), 1) if is_negative.any() else t


def _without_levels(sums: Sums) -> tuple[Array3, Matrix, Array3, Matrix]:
    """X and x, such that E[e | t] = x - X t, and the precision and shift that are left for t."""
    cross, diagonal = sums.cross, sums.level_precisions
    precision, shift = sums.precision, sums.shift
    slopes: Floats
    if sums.links is None:
        slopes, offsets = cross / diagonal[..., None], sums.level_shifts / diagonal
    else:
        right = np.concatenate([cross, sums.level_shifts[..., None]], axis=-1)
        found = sums.links.solve(diagonal.ravel(), right.reshape(diagonal.size, -1))
        solution, residuals = (each.reshape(right.shape) for each in found)
        slopes, offsets = solution[..., :-1], solution[..., -1]
        # With the residuals counted, the solution's error comes in only as its square.
        missed = slopes.mT @ residuals
        precision, shift = precision - missed[..., :-1], shift - missed[..., -1]
    return slopes, offsets, precision - cross.mT @ slopes, shift - _times(cross.mT, offsets)
