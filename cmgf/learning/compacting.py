"""Turns a learner into a compact one: before its first row, or once it is out of room."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cmgf.arrays import Array3
from cmgf.learning.compact import DiagonalBeliefs, LowRankBeliefs
from cmgf.learning.learner import Learner
from cmgf.learning.state import State
from cmgf.learning.upkeep import WARM_UP
from cmgf.learning.warm_up import CompactWarmUp, WarmUp
from cmgf.limits import HASHED_WEIGHTS


def bucket_count(blocks: int, rank: int) -> int:
    """How many places a compact belief has for hashed levels."""
    return max(HASHED_WEIGHTS // (blocks * (1 + rank)), 1)


def make_compact(learner: Learner) -> None:
    """Give a draft compact beliefs. Each weight keeps its mean, and the doubt it added to a row."""
    state, old, encoder = learner.state, learner.upkeep, learner.state.encoder
    rank, units, (means, variances) = state.options.rank, state.units, _marginals(state)
    is_late = encoder.numbers.columns >= encoder.first_late

    # A late number keeps its centre as its origin. Any other loses it, unless it is far from 0.
    magnitudes = np.ones(encoder.total_size)
    magnitudes[units.places] = np.where(is_late, units.scale, np.hypot(units.centre, units.scale))
    statistics = np.column_stack([magnitudes, state.count * (magnitudes > 0)])
    magnitudes = np.where(magnitudes > 0, magnitudes, 1)
    is_far = units.is_far & ~is_late
    centring = units.taken(is_far).divided(magnitudes[units.places[is_far]])
    state.late_origins = np.zeros(encoder.late)
    state.late_origins[encoder.present.columns - encoder.first_late] = units.centre[is_late]

    means[..., : encoder.size] = means[..., : encoder.size] @ state.to_users_units(units)
    means[..., encoder.present.places] += means[..., units.places[is_late]] * units.centre[is_late]
    means *= magnitudes
    means[..., :1] += means[..., centring.places] @ centring.centre[:, None]
    means[..., centring.places] *= centring.scale

    state.counts, surpluses = state.frequencies(), state.sightings.surpluses(encoder)
    if rank:
        state.beliefs = LowRankBeliefs.of(statistics, means, variances, rank)
    else:
        state.beliefs = DiagonalBeliefs.of(statistics, means, variances, np.zeros(len(means)))
    buckets = bucket_count(state.response.blocks, rank)
    state.encoder = replace(encoder, levels=encoder.categories, groups=None, buckets=buckets)
    state.sightings = state.sightings.holding(state.encoder, surpluses)
    state.scaling, state.stats = centring, state.stats.taken(is_far)
    state.prior = state.prior.untuned()
    learner.upkeep = CompactWarmUp(old.tuned, old.recent, 2 ** state.count.bit_length())
    if isinstance(old, WarmUp):
        timing = {name: getattr(old, name) for name in ("elapsed", "pace", "spread", "next_copy")}
        learner.upkeep = replace(learner.upkeep, **timing)
    if old.history is not None and state.count < WARM_UP:
        cells = encoder.recoded(old.history.inputs, state.encoder, np.arange(encoder.total_size))
        cells = cells if encoder.names else sparse.csr_array(cells)
        learner.upkeep.history = replace(old.history, inputs=cells)


def _marginals(state: State) -> tuple[Array3, Array3]:
    """A copy of each weight's mean and variance, (members, blocks, places)."""
    shape = len(state.noises), state.response.blocks, state.encoder.total_size
    if state.encoder.groups:
        members = [state.grouped.member(m) for m in range(len(state.noises))]
        pairs = [(member.means, member.variances) for member in members]
    else:
        pairs = [(member.mean, member.variances) for member in state.dense.members]
    means, variances = (np.reshape(part, shape) for part in zip(*pairs, strict=True))
    return means, variances
