"""Each form of belief in the user's units, behind the few operations that reporting needs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from cmgf.arrays import Array3, Array4, Floats, Indices, Matrix, Vector
from cmgf.kernel.layout import MAGNITUDE, SHARED
from cmgf.learning.beliefs import positions
from cmgf.learning.centring import Centring
from cmgf.learning.compact import CompactBeliefs, LowRankBeliefs
from cmgf.learning.factors import Dense, mapped
from cmgf.learning.grouped.factors import Grouped
from cmgf.learning.state import State
from cmgf.limits import MAX_WEIGHTS
from refimpl import Belief, DiagonalGaussian, Gaussian, LowRankGaussian

_MOST_AT_ONCE = 2**22  # numbers in a product with the covariance


@dataclass(frozen=True, eq=False)
class Weights(ABC):
    """The belief about each block's weights at `span`, which is some places in order.

    It has the intercept and every named level, so these are at their own places.
    """

    state: State
    span: Indices

    @property
    @abstractmethod
    def code_means(self) -> Matrix:
        """The means, (blocks, span), which for two classes add to the log odds of the code 1."""

    @abstractmethod
    def centred(self, centring: Centring, places: Indices) -> Belief:
        """The belief about the centred weights at some places, block by block."""

    def correlated(self, centring: Centring, places: Indices) -> Belief:
        """`centred`, at any cost for the correlations."""
        return self.centred(centring, places)

    @abstractmethod
    def projected(self, inputs: Matrix) -> Array4:
        """The predictors' covariance, (blocks, rows, blocks, rows), for (rows, span) inputs."""

    @property
    def means(self) -> Matrix:
        """The means, (blocks, span). Those of two classes add to the later one's log odds."""
        labels = self.state.response.labels
        # If the greater of two labels was seen first, it has the code 0.
        is_flipped = labels and labels.order == [1, 0]
        return -self.code_means if is_flipped else self.code_means

    def at(self, places: Indices) -> Indices:
        """Where some places are in the span."""
        is_whole = len(self.span) == self.state.encoder.total_size
        return places if is_whole else np.searchsorted(self.span, places)

    def centred_means(self, centring: Centring, places: Indices) -> Matrix:
        """The means of `centred`, (blocks, places), which need no covariance."""
        return centring.applied(self.means[..., None])[:, self.at(places), 0]

    def _dense_centred(self, belief: Dense, centring: Centring, places: Indices) -> Gaussian:
        """`centred`, given the spread of all the blocks' weights in the user's units."""
        blocks, size = self.state.response.blocks, len(self.span)

        def centre(matrix: Matrix) -> Matrix:
            by_block = centring.applied(matrix.reshape(blocks, size, -1))
            return by_block[:, places].reshape(-1, matrix.shape[1])

        if isinstance(belief, Gaussian):
            covariance = centre(centre(belief.covariance).T)
        else:
            root = centre(belief.root)
            covariance = root @ root.T
        means = self.centred_means(centring, places)
        return Gaussian(means.ravel(), (covariance + covariance.T) / 2)


def weights_of(state: State, places: Indices) -> Weights:
    """The belief about the weights at these places, and at any others that centring them needs."""
    encoder, beliefs = state.encoder, state.beliefs
    best = int(np.argmax(state.scores))
    if encoder.groups:
        return GroupedWeights(state, np.arange(encoder.total_size), best)
    if not isinstance(beliefs, CompactBeliefs):
        return DenseWeights(state, np.arange(encoder.size))
    if len(places) == encoder.size:
        span = np.arange(encoder.size)
    elif encoder.names is None:
        span = np.union1d(places, np.append(0, state.scaling.places))
    else:
        span = np.append(np.arange(encoder.named), np.sort(places[places >= encoder.named]))
    if isinstance(beliefs, LowRankBeliefs):
        return LowRankWeights(state, span, beliefs, best)
    return DiagonalWeights(state, span, beliefs, best)


def usual_steps(state: State, places: Indices) -> Vector:
    """How much the values at some places usually vary, in the user's units."""
    scaling, steps = state.scaling, np.ones(len(places))
    if len(scaling.places):
        at = np.minimum(np.searchsorted(scaling.places, places), len(scaling.places) - 1)
        steps = np.where(scaling.places[at] == places, scaling.scale[at], 1)
    if isinstance(state.beliefs, CompactBeliefs):
        return steps * state.beliefs.magnitudes(places)
    return steps


class DenseWeights(Weights):
    """Dense members, mixed. A square root stays one until the end, so that nothing cancels."""

    @cached_property
    def _to_users_units(self) -> Matrix:
        return self.state.to_users_units(self.state.units)

    def _mixed(self) -> Dense:
        beliefs, shares = self.state.dense, softmax(self.state.scores)
        if len(shares) == 1:
            return beliefs.members[0]
        mean = shares @ beliefs.means
        gaps, members = beliefs.means - mean, zip(shares, beliefs.members, strict=True)
        within = sum(share * member.covariance for share, member in members)
        return Gaussian(mean, within + (shares * gaps.T) @ gaps)

    @property
    def code_means(self) -> Matrix:
        mean = softmax(self.state.scores) @ self.state.dense.means
        return mean.reshape(-1, len(self.span)) @ self._to_users_units

    def centred(self, centring: Centring, places: Indices) -> Gaussian:
        return self._dense_centred(mapped(self._mixed(), self._to_users_units.T), centring, places)

    def projected(self, inputs: Matrix) -> Array4:
        blocks = self.state.response.blocks
        design = np.kron(np.eye(blocks), inputs @ self._to_users_units.T).astype(float)
        covariance = np.asarray(self._mixed().project(design).variance)
        return covariance.reshape(blocks, len(inputs), blocks, len(inputs))


class IndependentBlocks(Weights):
    """A belief that is too large to write out, and whose blocks are independent of each other."""

    @property
    @abstractmethod
    def variances(self) -> Matrix:
        """The variances, (blocks, span)."""

    @abstractmethod
    def covariance_times(self, thin: Matrix) -> Array3:
        """Each block's covariance times a matrix of shape (span, few): (blocks, span, few)."""

    def centred(self, centring: Centring, places: Indices) -> Belief:
        variances = self.centred_variances(centring)[:, self.at(places)]
        means = self.centred_means(centring, places)
        return DiagonalGaussian(means.ravel(), np.maximum(variances, 0).ravel())

    def centred_variances(self, centring: Centring) -> Matrix:
        """Var[w + s] = Var[w] + 2 Cov[w, s] + Var[s], for each weight w and its shift s."""
        variances = self.variances.copy()
        blocks, used = len(variances), np.flatnonzero(np.diff(centring.shifts.indptr))
        step = max(_MOST_AT_ONCE // variances.size, 1)
        for start in range(0, len(used), step):
            numbers = used[start : start + step]
            shifts = centring.shifts[numbers].toarray()
            crosses = self.covariance_times(shifts.T).transpose(2, 0, 1)
            for number, shift, cross in zip(numbers, shifts, crosses, strict=True):
                moved = centring.shift_of == number
                variances[:, moved] += 2 * cross[:, moved] + (cross @ shift)[:, None]
        if centring.over_classes:
            return (1 - 2 / blocks) * variances + variances.mean(axis=0) / blocks
        return variances

    def projected(self, inputs: Matrix) -> Array4:
        within = inputs @ self.covariance_times(inputs.T)
        return np.einsum("krs,kl->krls", within, np.eye(len(within)))


@dataclass(frozen=True, eq=False)
class GroupedWeights(IndependentBlocks):
    """One member of a grouped belief."""

    member: int

    @cached_property
    def _belief(self) -> Grouped:
        matrix = self.state.to_users_units(self.state.units)
        belief = self.state.grouped.member(self.member).mapped(matrix.T)
        return belief._replace(diagonal=belief.diagonal + self.state.grouped.table[:, SHARED])

    @property
    def code_means(self) -> Matrix:
        return self._belief.means

    @property
    def variances(self) -> Matrix:
        return self._belief.variances

    def covariance_times(self, thin: Matrix) -> Array3:
        belief, (ordinary, levels) = self._belief, np.split(thin, [self.state.encoder.size])
        whitened = belief.root.mT @ ordinary + belief.couplings.mT @ levels
        of_levels = belief.couplings @ whitened + belief.diagonal[..., None] * levels
        return np.concatenate([belief.root @ whitened, of_levels], axis=1)

    def correlated(self, centring: Centring, places: Indices) -> Belief:
        """The covariance is written out if a dense model could have held it."""
        if self.means.size > MAX_WEIGHTS:
            return self.centred(centring, places)
        covariance = block_diag(*self.covariance_times(np.eye(len(self.span))))
        return self._dense_centred(Gaussian(self.means.ravel(), covariance), centring, places)


@dataclass(frozen=True, eq=False)
class DiagonalWeights(IndependentBlocks):
    """One member of a compact belief, whose weights are independent in its own units."""

    beliefs: CompactBeliefs
    member: int

    @cached_property
    def _marginals(self) -> tuple[Matrix, Matrix]:
        return self.beliefs.marginals(self.member, self.span)

    @property
    def _diagonal(self) -> Matrix:
        return self._marginals[1]

    @cached_property
    def _steps(self) -> Vector:
        """What each weight is divided by."""
        if not self.state.options.is_automatic:
            return np.ones(len(self.span))
        steps, (numbers, _, _) = usual_steps(self.state, self.span), self._late
        # A late number that has never left its origin has no slope.
        steps[numbers[self.beliefs.table[numbers, MAGNITUDE] == 0]] = np.inf
        return steps

    @cached_property
    def _late(self) -> tuple[Indices, Indices, Vector]:
        """The places of the late numbers and of their presence, and the numbers' origins."""
        encoder, columns = self.state.encoder, self.state.encoder.present.columns
        origins = self.state.late_origins[columns - encoder.first_late]
        return encoder.layout.number_places[columns], encoder.present.places, origins

    @cached_property
    def _uncentring(self) -> Vector:
        """How much of each weight the intercept gains, as it takes the columns' centres back."""
        scaling, gains = self.state.scaling, np.zeros(len(self.span))
        gains[self.at(scaling.places)] = -scaling.centre / scaling.scale
        return gains

    def _in_users_units(self, weights: Array3) -> Array3:
        found = weights / self._steps[:, None]
        found[:, 0] += self._uncentring @ weights
        numbers, presences, origins = self._late
        found[:, presences] -= origins[:, None] * found[:, numbers]
        return found

    @property
    def code_means(self) -> Matrix:
        return self._in_users_units(self._marginals[0][..., None])[..., 0]

    @property
    def variances(self) -> Matrix:
        variances = self._diagonal / self._steps / self._steps
        variances[:, 0] += self._diagonal @ self._uncentring**2
        numbers, presences, origins = self._late
        variances[:, presences] += origins**2 * variances[:, numbers]
        return variances

    def covariance_times(self, thin: Matrix) -> Array3:
        own = thin / self._steps[:, None] + np.outer(self._uncentring, thin[0])
        numbers, presences, origins = self._late
        own[numbers] -= (origins / self._steps[numbers])[:, None] * thin[presences]
        return self._in_users_units(self._diagonal[..., None] * own)


@dataclass(frozen=True, eq=False)
class LowRankWeights(DiagonalWeights):
    """A covariance D - E E'. The base class has D, and this one takes E E' from each result."""

    beliefs: LowRankBeliefs

    def _by_block(self, array: Floats, places: Indices) -> Floats:
        """The rows at some places of an array with a row for each weight: (blocks, places, ...)."""
        blocks = self.beliefs.blocks
        rows = array[positions(blocks, places, self.state.encoder.size)]
        return rows.reshape(blocks, len(places), *array.shape[1:])

    @cached_property
    def _diagonal(self) -> Matrix:
        return self._by_block(self.beliefs.member(self.member).diagonal, self.span)

    @cached_property
    def _explained(self) -> Array3:
        """E, (blocks, span, rank)."""
        factor = self.beliefs.member(self.member).factor
        root = np.linalg.cholesky(np.eye(self.beliefs.rank) + factor.T @ factor)
        whitened = self._by_block(factor, self.span) @ np.linalg.inv(root).T
        return self._in_users_units(np.sqrt(self._diagonal)[..., None] * whitened)

    def centred_variances(self, centring: Centring) -> Matrix:
        explained = centring.applied(self._explained)
        return super().centred_variances(centring) - np.vecdot(explained, explained)

    def centred(self, centring: Centring, places: Indices) -> Belief:
        """The form holds only while no weight is shifted and none is left out."""
        marginals = super().centred(centring, places)
        if not centring.is_identity or len(places) < self.state.encoder.named:
            return marginals
        factor = self._by_block(self.beliefs.member(self.member).factor, places)
        rank, ones = self.beliefs.rank, np.ones(len(marginals.mean))
        unit = LowRankGaussian(marginals.mean, ones, rank, factor.reshape(-1, rank))
        return replace(unit, diagonal=marginals.variances / unit.variances)

    def projected(self, inputs: Matrix) -> Array4:
        explained = inputs @ self._explained
        return super().projected(inputs) - np.einsum("krx,lsx->krls", explained, explained)
