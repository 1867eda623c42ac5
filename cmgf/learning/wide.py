"""The rereading of a diagonal model's rows.

One pass leaves correlated columns with the wrong means, and with intervals that are far too narrow.
So the means are moved to where the rows' sites balance the prior, by Newton's method with conjugate
gradients, and the commonest terms take their variances from their joint precision. The automatic
prior is tuned on the way, as that of one column of levels. The precisions that predictions use stay
those of the one pass.

A matrix of weights here is (weights that have had a row, classes).
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from cmgf.arrays import Array3, Matrix, Vector
from cmgf.features.encoder import Roles
from cmgf.features.terms import INDICATORS, LEVELS
from cmgf.kernel.layout import COUNT
from cmgf.learning import noise, shrinkage, threads
from cmgf.learning.binding import matcher, sparse_design_of
from cmgf.learning.compact import DiagonalBeliefs
from cmgf.learning.learner import Learner
from cmgf.learning.prior import NOISE_FLOOR
from cmgf.learning.rereading import Progress
from cmgf.learning.rows import chunks
from cmgf.learning.spool import Spool
from cmgf.learning.state import State
from cmgf.limits import MAX_LISTED
from refimpl import Status
from refimpl.linalg import inverse_root
from refimpl.model.rows import Rows

_TOLERANCE = 0.1  # the most that the last step may move a weight, in standard deviations
_MOST_STEPS, _TUNING_STEPS = 50, 5
_REFRESHING_STEPS = 10  # between two sums of the joint precision, until the last
_LONGEST_MOVE = 3.0  # of any predictor, in one step
_STEP_ACCURACY, _MOST_PRODUCTS = 0.1, 50  # of the conjugate gradients, for one step
_FURTHEST = 3.0  # standard deviations, from a predictor to its cavity
_JOINT_NUMBERS = 2**22  # in the joint precisions of all the classes
_PIECE_NUMBERS = 2**20  # predictors


class _Piece(NamedTuple):
    """Some rows, with their inputs apart and their trusts."""

    rows: Rows
    inputs: sparse.csr_array
    trusts: Vector


def _squared(inputs: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((inputs.data**2, inputs.indices, inputs.indptr), inputs.shape)


def refit(learner: Learner, batches: Iterable[Rows], progress: Progress) -> int:
    """Refit a learner that has had these rows once. Returns the steps."""
    state = learner.state
    assert isinstance(state.beliefs, DiagonalBeliefs)
    if state.lacks_unit or not (state.prior.of_new_weight and state.beliefs.table[:, COUNT].any()):
        return 0
    learner.upkeep.history = None  # or a later tuning would filter those rows afresh
    with threads.suited(MAX_LISTED), Spool[_Piece]() as store:
        return _Fit(learner.state, batches, store).run(progress)


class _Fit:
    """The rows' inputs, and what stays the same from step to step."""

    def __init__(self, state: State, batches: Iterable[Rows], store: Spool[_Piece]) -> None:
        assert isinstance(state.beliefs, DiagonalBeliefs)
        self.state, self.beliefs, self.store = state, state.beliefs, store
        counts = self.beliefs.table[:, COUNT]
        self.places = np.flatnonzero(counts)
        most = min(MAX_LISTED, int((_JOINT_NUMBERS / self.beliefs.blocks) ** 0.5))
        self.listed = np.searchsorted(self.places, self.beliefs.commonest(most))

        law = state.law()
        at = np.minimum(self.places, law.means.shape[1] - 1)
        self.centres, self.prior = law.means[:, at].T, law.inverse_sds[:, at].T ** 2
        self.variances = self.beliefs.stored_variances[0].T[self.places]
        self._from_rows = np.maximum(1 / self.variances - self.prior, 0)

        self._noise_step, self._noise_share = 0.0, 1.0

        columns = (np.cumsum(counts > 0) - 1).astype(np.int32)
        self.pieces, size = [], _PIECE_NUMBERS // self.beliefs.blocks
        for batch in batches:
            for rows in chunks(batch, 0, fewest=size, most=size):
                inputs, trusts = sparse_design_of(state, rows.inputs)
                parts = inputs.data, columns[inputs.indices], inputs.indptr.astype(np.int32)
                inputs = sparse.csr_array(parts, (len(rows), len(self.places)))
                self.pieces.append(store.put(_Piece(rows.without_inputs(), inputs, trusts)))

    def run(self, progress: Progress) -> int:
        """Give the state its posterior, its prior and its noise. Returns the steps."""
        means = self.beliefs.means[0].T[self.places]
        steps, distance, joint = 0, np.inf, None
        tunings = _TUNING_STEPS * self.state.options.is_automatic
        while not distance <= _TOLERANCE and steps < _MOST_STEPS:
            steps += 1
            progress(steps, 0, distance)
            with Spool[Matrix]() as store:
                expansion = _Expansion(self, means, store)
                if joint is None or steps % _REFRESHING_STEPS == 0:
                    joint = expansion.listed_precisions()
                covariances = self._covariances(joint)
                move = expansion.newton_step(covariances)
                if not np.isfinite(move).all():
                    raise Status.BREAKDOWN.error()
                distance = float((abs(move) * np.sqrt(expansion.diagonal)).max())
                if distance <= _TOLERANCE and not tunings:
                    joint = expansion.listed_precisions()
            share = self._safe_share(move)
            means += share * move
            if means.shape[1] > 1:
                # The rows say nothing of a shift common to all classes, so the prior decides it.
                means -= np.average(means - self.centres, 1, self.prior, keepdims=True)
            distance = max(distance, self._move_noise(expansion.noise_scores))
            if tunings and share == 1:
                self._tune_prior(means, covariances)
                tunings, distance = tunings - 1, np.inf
        assert joint is not None
        self._adopt(means, self._covariances(joint))
        return steps

    def _safe_share(self, move: Matrix) -> float:
        """How much of a move to make. A site holds only near the predictor that it was found at."""
        if self.state.response.is_gaussian:
            return 1.0
        pieces = map(self.store.get, self.pieces)
        longest = max(abs(trusts[:, None] * (inputs @ move)).max() for _, inputs, trusts in pieces)
        return _LONGEST_MOVE / max(float(longest), _LONGEST_MOVE)

    def _covariances(self, joint: Array3) -> Array3:
        """Each class's covariance of the listed weights, given the rows' `joint` precision."""
        priors = self.prior[self.listed].T
        roots = np.array(
            [inverse_root(each + np.diag(own)) for each, own in zip(joint, priors, strict=True)]
        )
        return roots @ roots.mT

    def _tune_prior(self, means: Matrix, covariances: Array3) -> None:
        """Take one step of `shrinkage`, for all the weights but the intercept."""
        prior, first = self.state.prior, int(self.state.encoder.has_intercept)
        variances = self.variances.copy()
        variances[self.listed] = covariances.diagonal(0, 1, 2).T
        precisions = np.maximum(1 / variances - self.prior, 0)
        shifts = (precisions > 0) * (means / variances - self.prior * self.centres)
        fields = (
            precisions * prior.unit**2,
            shifts * prior.unit,
            self.centres / prior.unit,
            1 / (self.prior * prior.unit**2),
        )
        count = len(means) - first
        roles = Roles(np.full(count, LEVELS), np.zeros(count, np.int64), count)
        assert prior.medians is not None
        found = shrinkage.matched(
            shrinkage.Evidence(*(each[first:].T for each in fields)), roles, prior.medians
        )
        self.centres[first:] = prior.unit * found.means.T
        self.prior[first:] = 1 / (prior.unit**2 * found.variances.T)
        self.variances = 1 / (self._from_rows + self.prior)
        by_kind = prior.by_kind.copy()
        by_kind[INDICATORS] = found.by_column.get(0, by_kind[INDICATORS])
        self.state.prior = replace(prior, by_kind=by_kind)

    def _adopt(self, means: Matrix, covariances: Array3) -> None:
        beliefs = self.beliefs
        beliefs.stored_variances[0] = self.state.prior.of_new_weight
        beliefs.means[0][:, self.places] = means.T
        beliefs.stored_variances[0][:, self.places] = self.variances.T
        beliefs.listed = self.places[self.listed]
        beliefs.inflations = covariances.diagonal(0, 1, 2) / self.variances[self.listed].T

    def _move_noise(self, scores: Vector) -> float:
        """Take a step in any noise that is learnt. Returns its size, with a tenth for 1."""
        state, before = self.state, self.state.noises[0]
        if not (state.response.noise_name and (typical := state.target_unit() ** 2)):
            return 0.0
        step = float(np.log(noise.improved(before, scores, typical) / before))
        # The means answer each step, and can make the next one swing back for ever.
        if step * self._noise_step < 0:
            self._noise_share /= 2
        self._noise_step = self._noise_share * step
        state.noises = np.array([max(before * np.exp(self._noise_step), NOISE_FLOOR * typical)])
        return float(10 * abs(np.log(state.noises[0] / before)))


class _Expansion:
    """The log posterior about some means. The precisions of the rows' sites wait in `store`."""

    def __init__(self, fit: _Fit, means: Matrix, store: Spool[Matrix]) -> None:
        self.fit, self.store, self._precisions = fit, store, []
        self.gradient = fit.prior * (fit.centres - means)
        self.diagonal, self.noise_scores = fit.prior.copy(), np.zeros(3)
        for position in fit.pieces:
            self._precisions.append(store.put(self._add(fit.store.get(position), means)))

    def _add(self, piece: _Piece, means: Matrix) -> Matrix:
        """Add some rows' sites, and return their precisions."""
        state, (rows, inputs, trusts) = self.fit.state, piece
        match = matcher(state, rows, trusts)
        predictors = inputs @ means + (0.0 if rows.offsets is None else rows.offsets[:, None])
        squares = _squared(inputs)
        cavities, variances = predictors, squares @ self.fit.variances
        sds = np.sqrt(variances)
        # A site's slope says how far its own row has moved the predictor, as in `divide_out`.
        for _ in range(2):
            sites, _ = match(cavities, variances)
            slopes = sites.shift - sites.precision * predictors
            cavities = predictors - sds * np.clip(sds * slopes, -_FURTHEST, _FURTHEST)
        self.gradient += inputs.T @ slopes
        self.diagonal += squares.T @ sites.precision
        if state.response.noise_name:
            moments = cavities[:, 0], variances[:, 0]
            self.noise_scores += (
                noise.scores(state.response, state.noises[0], rows, *moments) @ trusts
            )
        return sites.precision

    def _pieces(self) -> Iterator[tuple[_Piece, Matrix]]:
        for piece, precisions in zip(self.fit.pieces, self._precisions, strict=True):
            yield self.fit.store.get(piece), self.store.get(precisions)

    def listed_precisions(self) -> Array3:
        """What the rows say of each class's listed weights. The others count as noise."""
        fit, listed = self.fit, self.fit.listed
        joint, unlisted = (
            np.zeros((fit.beliefs.blocks, len(listed), len(listed))),
            fit.variances.copy(),
        )
        unlisted[listed] = 0
        for (_, whole, _), precisions in self._pieces():
            inputs, others = whole[:, listed], _squared(whole) @ unlisted
            transposed = inputs.T.tocsr()
            for total, diluted in zip(
                joint, (precisions / (1 + precisions * others)).T, strict=True
            ):
                total += ((transposed * diluted) @ inputs).toarray()
        return joint

    def newton_step(self, covariances: Array3) -> Matrix:
        """The move of the means. The listed weights' `covariances` make it quicker to find."""
        listed, shape = self.fit.listed, self.gradient.shape

        def approximately_solve(vector: Vector) -> Vector:
            pull = vector.reshape(shape)
            move = pull / self.diagonal
            move[listed] = (covariances @ pull[listed].T[..., None])[..., 0].T
            return move.ravel()

        # In units of each weight's own deviation, so that every weight's residual counts alike.
        units, square = np.sqrt(self.diagonal).ravel(), (self.gradient.size,) * 2
        precision = LinearOperator(square, lambda x: self._times(x / units) / units, dtype=float)
        inverse = LinearOperator(
            square, lambda x: approximately_solve(x * units) * units, dtype=float
        )
        pull = self.gradient.ravel() / units
        move, _ = cg(precision, pull, rtol=_STEP_ACCURACY, maxiter=_MOST_PRODUCTS, M=inverse)
        return (move / units).reshape(shape)

    def _times(self, vector: Vector) -> Vector:
        """The posterior's precision times some weights."""
        weights = vector.reshape(self.gradient.shape)
        product = self.fit.prior * weights
        for (_, whole, _), precisions in self._pieces():
            moves = whole @ weights
            if self.fit.beliefs.blocks > 1:
                precisions, moves = _between_classes(precisions, moves)
            product += whole.T @ (precisions * moves)
        return product.ravel()


def _between_classes(precisions: Matrix, moves: Matrix) -> tuple[Matrix, Matrix]:
    """A softmax ignores a move that all classes share. Its precision keeps about its trace."""
    shares = precisions / np.maximum(precisions.sum(axis=1, keepdims=True), 1e-300)
    kept = np.maximum(1 - np.vecdot(shares, shares), 1 / 2)
    return precisions / kept[:, None], moves - np.vecdot(shares, moves)[:, None]
