"""Describes a model's state to the kernel, and runs its loops on a batch of rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cmgf.arrays import Matrix, Vector
from cmgf.features.scaling import Scaling
from cmgf.kernel import layout
from cmgf.kernel.buffers import (
    NO_INDICES,
    NO_MATRIX,
    NO_VECTOR,
    Dimensions,
    cells_of,
    longest_row,
    records_of,
    workspace,
)
from cmgf.kernel.compiling import Loop, loop
from cmgf.kernel.layout import ABSORB, BREAKDOWN, IMPRECISE, SCORE, WATCH, Model
from cmgf.kernel.rules import has_weights, rule_for, site_matcher
from cmgf.learning.beliefs import CompactBeliefs, DenseBeliefs
from cmgf.learning.rows import span
from cmgf.learning.state import Drift, State
from refimpl import Status
from refimpl.model.rows import Rows
from refimpl.propagation import Matcher


def encoding_of(
    state: State, limits: Vector | None = None, rescaled: bool = False, units: Scaling | None = None
) -> layout.Encoding:
    """How the kernel is to turn cells into inputs.

    `limits` says, by place, how far a dense model's value may be from its centre and still be a
    usual one. Cells that are `rescaled` have been divided by their magnitudes already.
    """
    encoder, units = state.encoder, units or state.units
    common = encoder.has_intercept, encoder.size, *encoder.layout
    if encoder.is_compact:
        divides = state.options.is_automatic and not rescaled
        scaling = units.places, units.centre, units.inverse
        return layout.Encoding(*common, *scaling, NO_VECTOR, NO_VECTOR, divides, not rescaled)
    centres, inverses = np.zeros(encoder.size), np.ones(encoder.size)
    origins = np.zeros(encoder.size)
    centres[units.places], inverses[units.places] = units.centre, units.inverse
    origins[units.places] = state.scaling.centre
    limits = np.full(encoder.size, np.inf) if limits is None else limits
    return layout.Encoding(*common, NO_INDICES, centres, inverses, origins, limits, False, False)


def model_of(state: State, encoding: layout.Encoding, drift: Drift) -> Model:
    """The state as the kernel takes it. It holds the state's own beliefs and scores."""
    beliefs, root = state.beliefs, drift.root
    unseen_variances = np.full(len(drift.rates), state.prior.of_new_weight)
    if isinstance(beliefs, CompactBeliefs):
        unseen_variances += drift.rates * drift.elapsed - beliefs.drifted
    covariance = root**2 if len(root) <= 1 else root.T @ root
    if not _factorises(state, drift):
        root = NO_MATRIX
    elif len(root) == 1:
        root = np.diag(root[0])
    arrays = drift.rates, covariance, np.ascontiguousarray(root.T), unseen_variances, state.scores
    weigh_members = loop("weigh_members").address if len(drift.rates) > 1 else 0
    joint_gains = loop("joint_gains").address if beliefs.blocks > 1 else 0
    return Model(encoding, beliefs.for_kernel(), *arrays, weigh_members, joint_gains)


def _factorises(state: State, drift: Drift) -> bool:
    return len(drift.root) > 0 and state.dense.is_root


def filter_loop(state: State) -> Loop:
    """The kernel's filter for the state's form of belief."""
    return loop(f"filter_{state.beliefs.form}")


def dimensions_of(state: State, drift: Drift, longest: int, rows: int) -> Dimensions:
    """The workspace for up to so many `rows`, of which the `longest` has so many cells."""
    beliefs, size = state.beliefs, state.encoder.size
    entries, members = 1 + longest + len(state.scaling.places), len(drift.rates)
    if not isinstance(beliefs, DenseBeliefs):
        return Dimensions(
            entries, size * (beliefs.rank > 0), 1, beliefs.blocks, members, beliefs.rank
        )
    # Longer blocks make better use of BLAS, but each row pays for those before it in its block.
    lines = min(max(2 ** round(math.log2(2 * math.sqrt(state.size))), 8), 64)
    rows = min(max(lines // beliefs.blocks, 1), rows)
    return Dimensions(entries, size, rows, beliefs.blocks, members, 0, _factorises(state, drift))


def usual_predictor(state: State) -> float:
    """What a doubtful predictor is `restrained` toward, or NaN if it is not to be."""
    is_restrained = state.response.has_log_link and state.options.is_automatic
    return state.prior.level if is_restrained else math.nan


def design_matrix(state: State, cells: Matrix, units: Scaling | None = None) -> Matrix:
    """A dense model's inputs, (rows, places), for coded cells: in its own `units` if None."""
    design = layout.Design(np.empty((len(cells), state.encoder.size)))
    encoding, rows = encoding_of(state, units=units), cells_of(cells)
    if loop("design").run(encoding.address, rows.address, design.address) < len(cells):
        raise Status.BAD_INPUTS.error()
    return design.inputs


def designed(state: State, rows: Rows) -> Rows:
    """The rows with the design matrix in place of their cells."""
    return replace(rows, inputs=design_matrix(state, rows.inputs))


def matcher(state: State, rows: Rows) -> Matcher:
    """What gives the sites of some rows of coded cells, from their predictors' moments."""
    return site_matcher(state.family, rows)


class Learnt(NamedTuple):
    """Rows that the beliefs have absorbed, and the kernel's records of them from `start` on."""

    rows: Rows
    records: layout.Records
    start: int

    @property
    def at(self) -> slice:
        return slice(self.start, self.start + len(self.rows))


class Batch:
    """Rows in the form that the kernel takes, with room for its records of them.

    If `rescaling`, a compact model's rows come back from `learnt` divided by their magnitudes.
    """

    def __init__(self, state: State, rows: Rows, rescaling: bool = False) -> None:
        self.rows, self._longest = rows, longest_row(rows.inputs)
        self.cells = cells_of(rows.inputs, rescaling)
        self.records = records_of(rows, state.family, state.noises.copy())
        self._rule = rule_for(state.family, has_weights(rows))
        self._workspaces: dict[Dimensions, layout.Workspace] = {}

    def run(
        self,
        state: State,
        encoding: layout.Encoding,
        drift: Drift,
        start: int,
        stop: int,
        mode: int,
    ) -> int:
        """Take rows from `start` through the state as `mode` says. Returns the first that was not.

        That is `stop`, unless the mode has `WATCH` and a row is unusual. Beliefs that would lose
        their precision go on as square roots.
        """
        self.records.noises[:] = state.noises
        while start < stop:
            dimensions = dimensions_of(state, drift, self._longest, len(self.rows))
            if dimensions not in self._workspaces:
                self._workspaces[dimensions] = workspace(dimensions)
            work, model = self._workspaces[dimensions], model_of(state, encoding, drift)
            start = self._filter(filter_loop(state), model, work, start, stop, mode)
            if start == stop:
                break
            if work.status[0] == IMPRECISE:
                state.beliefs = state.dense.as_roots()
            elif work.status[0] == BREAKDOWN:
                raise Status.BREAKDOWN.error()
            elif mode & WATCH:
                break
            else:
                raise Status.BAD_INPUTS.error()
        return start

    def _filter(
        self, kernel: Loop, model: Model, work: layout.Workspace, start: int, stop: int, mode: int
    ) -> int:
        addresses = model.address, self.cells.address, self.records.address, work.address
        if not mode & (ABSORB | SCORE):
            return kernel.run(*addresses, 0, start, stop, mode)
        if match := self._rule.match_address:
            return kernel.run(*addresses, match, start, stop, mode)
        for t in range(start, stop):  # the kernel projects and absorbs, and Python finds each site
            if kernel.run(*addresses, 0, t, t + 1, mode & WATCH) == t:
                return t
            self._rule.match(self.records, t, t + 1)
            if kernel.run(*addresses, 0, t, t + 1, mode) == t:
                return t
        return stop

    def expect(self, state: State, start: int, stop: int) -> None:
        """Record E[y] for rows that have just been run."""
        self._rule.expect(self.records, start, stop, usual_predictor(state))

    def learnt(self, start: int, stop: int) -> Learnt:
        """Some of the rows, once they have been absorbed."""
        rows, scaled = self.rows, self.cells.scaled
        if len(scaled) and rows.is_sparse:
            parts = scaled, rows.compressed.indices, rows.compressed.indptr
            rows = replace(rows, inputs=sparse.csr_array(parts, rows.inputs.shape))
        elif len(scaled):
            rows = replace(rows, inputs=scaled.reshape(rows.inputs.shape))
        return Learnt(span(rows, start, stop), self.records, start)
