"""Describes a model's state to the kernel, and runs its loops on a batch of rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cmgf.arrays import Floats, Matrix, Vector
from cmgf.features.encoder import Coded
from cmgf.features.scaling import Scaling
from cmgf.kernel import layout
from cmgf.kernel.buffers import (
    NO_ARRAY3,
    NO_INDICES,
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
from cmgf.learning.beliefs import DenseBeliefs
from cmgf.learning.compact import CompactBeliefs
from cmgf.learning.drift import Drift
from cmgf.learning.grouped.beliefs import GroupedBeliefs
from cmgf.learning.rows import span
from cmgf.learning.state import State
from refimpl import Site, Status
from refimpl.model.rows import Rows
from refimpl.propagation import Matcher


def encoding_of(
    state: State, limits: Vector | None = None, counting: bool = True, units: Scaling | None = None
) -> layout.Encoding:
    """How the kernel is to turn cells into inputs.

    `limits` says, by place, how far a dense model's value may be from its middle before the kernel
    stops at it. Unless `counting`, a compact model's magnitudes stay as they are.
    """
    encoder, scaling, units = state.encoder, state.scaling, units or state.units
    is_automatic, prior = state.options.is_automatic, state.prior
    grouped = np.array(encoder.grouped_columns, np.int64)
    late = encoder.first_late, state.late_origins
    common = encoder.has_intercept, encoder.size, *encoder.layout, *late, grouped
    inverse_reaches = is_automatic / scaling.reach
    if encoder.is_compact:
        centring = units.places, units.centre, units.inverse, units.middle, inverse_reaches
        return layout.Encoding(
            *common, NO_VECTOR, *centring, NO_VECTOR, NO_VECTOR, is_automatic, counting
        )
    unseen = np.ones(encoder.width)
    if is_automatic and encoder.names:
        unseen = prior.of_new_levels(np.arange(encoder.width)) / prior.of_new_weight
    centres, inverses, origins, reaches, sentinels = by_place = np.zeros((5, encoder.size))
    inverses[:] = 1
    wildness = scaling.middle, inverse_reaches, scaling.sentinel
    by_place[:, units.places] = units.centre, units.inverse, *wildness
    limits = np.full(encoder.size, np.inf) if limits is None else limits
    scales = centres, inverses, origins, reaches, sentinels, limits
    return layout.Encoding(*common, unseen, NO_INDICES, *scales, False, False)


def model_of(state: State, encoding: layout.Encoding, drift: Drift) -> Model:
    """The state as the kernel takes it. It holds the state's own beliefs and scores."""
    beliefs, members = state.beliefs, len(drift.rates)
    unseen_variances = np.full(members, state.prior.of_new_weight)
    if isinstance(beliefs, CompactBeliefs):
        unseen_variances += drift.rates * drift.elapsed - beliefs.drifted
    has_joint_gains = beliefs.blocks > 1 and beliefs.is_joint
    return Model(
        encoding=encoding,
        beliefs=beliefs.for_kernel(),
        drift=drift.covariances(),
        drift_root=drift.roots() if _factorises(state, drift) else NO_ARRAY3,
        rates=drift.rates,
        intercept_rates=drift.intercept_rates,
        level_rates=drift.rates[:, None] * (drift.level_rates * np.ones(len(encoding.grouped))),
        is_coupled=isinstance(beliefs, GroupedBeliefs) and beliefs.is_coupled,
        unseen_variances=unseen_variances,
        far_scores=state.far_scores,
        near_scores=state.near_scores,
        wild_allowance=state.wild_allowance,
        weigh_members=loop("weigh_members").address if members > 1 else 0,
        joint_gains=loop("joint_gains").address if has_joint_gains else 0,
    )


def _factorises(state: State, drift: Drift) -> bool:
    return len(drift.root) > 0 and state.beliefs.form == "square_root"


def filter_loop(state: State) -> Loop:
    """The kernel's filter for the state's form of belief."""
    return loop(f"filter_{state.beliefs.form}")


def dimensions_of(state: State, drift: Drift, longest: int, rows: int) -> Dimensions:
    """The workspace for up to so many `rows`, of which the `longest` has so many cells."""
    beliefs, size = state.beliefs, state.encoder.size
    entries = 1 + longest + len(state.scaling.places) + state.encoder.late
    members = len(drift.rates)
    if isinstance(beliefs, GroupedBeliefs):
        return Dimensions(entries, size, 1, beliefs.blocks, members, is_joint=False)
    if not isinstance(beliefs, DenseBeliefs):
        return Dimensions(
            entries, size * (beliefs.rank > 0), 1, beliefs.blocks, members, beliefs.rank
        )
    # Longer blocks make better use of BLAS, but each row pays for those before it in its block.
    lines = min(max(2 ** round(math.log2(2 * math.sqrt(state.size))), 8), 64)
    # The kernel's products take six rows at a time.
    rows = min(max(round(lines / beliefs.blocks / 6), 1) * 6, rows)
    return Dimensions(entries, size, rows, beliefs.blocks, members, 0, _factorises(state, drift))


def record_size(state: State) -> int:
    """About how many numbers the kernel records of each row."""
    blocks = state.response.blocks
    return 2 * len(state.noises) * blocks * (blocks if state.beliefs.is_joint else 2)


def usual_predictor(state: State) -> float:
    """What a doubtful predictor is `restrained` toward, or NaN if it is not to be."""
    is_restrained = state.response.has_log_link and state.options.is_automatic
    return state.prior.level if is_restrained else math.nan


def design_of(state: State, cells: Matrix, units: Scaling | None = None) -> layout.Design:
    """A dense block's inputs for coded cells, in its own `units` if None, and the rows' trusts."""
    design = layout.Design(np.empty((len(cells), state.encoder.size)), np.empty(len(cells)))
    encoding, rows = encoding_of(state, units=units), cells_of(cells)
    if loop("design").run(encoding.address, rows.address, design.address) < len(cells):
        raise Status.BAD_INPUTS.error()
    return design


def sparse_design_of(state: State, cells: Coded) -> tuple[sparse.csr_array, Vector]:
    """The same for a compact belief, whose magnitudes are taken as they are."""
    assert isinstance(state.beliefs, CompactBeliefs)
    count, rows, encoding = cells.shape[0], cells_of(cells), encoding_of(state, counting=False)
    most = len(rows.values) + count * (1 + len(state.scaling.places) + state.encoder.late)
    inputs = layout.Cells(
        0, np.empty(most), np.empty(most, np.int64), np.zeros(count + 1, np.int64)
    )
    design = layout.SparseDesign(state.beliefs.table, inputs, np.empty(count))
    work = workspace(dimensions_of(state, Drift.none(), longest_row(cells), 1))
    if (
        loop("sparse_design").run(encoding.address, rows.address, design.address, work.address)
        < count
    ):
        raise Status.BAD_INPUTS.error()
    end = inputs.starts[-1]
    parts = inputs.values[:end], inputs.columns[:end], inputs.starts
    return sparse.csr_array(parts, (count, state.encoder.size)), design.trusts


def designed(state: State, rows: Rows) -> Rows:
    """The rows with the design matrix in place of their cells."""
    return replace(rows, inputs=design_of(state, rows.inputs).inputs)


def tame(state: State, rows: Rows) -> Rows:
    """The `designed` rows, in which any wild one says nothing. Newton's method takes these."""
    design = design_of(state, rows.inputs)
    if (is_wild := design.trusts < 1).any():
        design.inputs[is_wild] = 0
        rows = replace(
            rows, weights=np.where(is_wild, 0, 1.0 if rows.weights is None else rows.weights)
        )
    return replace(rows, inputs=design.inputs)


def matcher(state: State, rows: Rows, trusts: Vector | None = None) -> Matcher:
    """What gives the sites of rows of coded cells, tempered by `trusts` that it can also find."""
    match = site_matcher(state.family, rows, isinstance(state.beliefs, DenseBeliefs))
    trusts = design_of(state, rows.inputs).trusts if trusts is None else trusts
    if trusts.min(initial=1) == 1:
        return match

    def tempered(means: Floats, variances: Floats) -> tuple[Site, Floats]:
        sites, log_z = match(means, variances)
        return scaled(sites, trusts), trusts * log_z

    return tempered


def scaled(sites: Site, powers: Vector) -> Site:
    """Each row's site, raised to its power."""
    parts = (powers[:, None] * part.reshape(len(powers), -1) for part in sites)
    return Site(*(part.reshape(old.shape) for part, old in zip(parts, sites, strict=True)))


class Learnt(NamedTuple):
    """Rows that the beliefs have absorbed, and the kernel's records of them from `start` on."""

    rows: Rows
    records: layout.Records
    start: int

    @property
    def at(self) -> slice:
        return slice(self.start, self.start + len(self.rows))


class Batch:
    """Rows in the form that the kernel takes, with room for its records of them."""

    def __init__(self, state: State, rows: Rows) -> None:
        self.rows, self._longest = rows, longest_row(rows.inputs)
        self.cells, is_joint = cells_of(rows.inputs), state.beliefs.is_joint
        self.records = records_of(rows, state.family, state.noises.copy(), is_joint)
        self._rule = rule_for(state.family, has_weights(rows), is_joint)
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
        return Learnt(span(self.rows, start, stop), self.records, start)
