"""Turns a learner into a compact one: before its first row, or once it is out of room."""

from dataclasses import replace

import numpy as np

from cmgf.learning.compact import DiagonalBeliefs, LowRankBeliefs
from cmgf.learning.learner import Learner
from cmgf.learning.warm_up import CompactWarmUp, WarmUp
from cmgf.limits import HASHED_WEIGHTS


def make_compact(learner: Learner) -> None:
    """Give a draft compact beliefs. Each weight keeps its mean, and the doubt it added to a row."""
    state, old = learner.state, learner.upkeep
    blocks, size = state.response.blocks, state.encoder.size
    rank, units = state.options.rank, state.units
    shape = len(state.noises), blocks, size

    magnitudes = np.ones(size)
    magnitudes[units.places] = np.hypot(units.centre, units.scale)
    statistics = np.column_stack([magnitudes, state.count * (magnitudes > 0)])
    magnitudes = np.where(magnitudes > 0, magnitudes, 1)
    is_far = units.is_far
    centring = units.taken(is_far).divided(magnitudes[units.places[is_far]])

    means = state.dense.means.reshape(shape) @ state.to_users_units(units) * magnitudes
    means[..., :1] += means[..., centring.places] @ centring.centre[:, None]
    means[..., centring.places] *= centring.scale
    variances = np.reshape([member.variances for member in state.dense.members], shape)
    if rank:
        state.beliefs = LowRankBeliefs.of(statistics, means, variances, rank)
    else:
        state.beliefs = DiagonalBeliefs.of(statistics, means, variances, np.zeros(len(means)))
    state.encoder = replace(state.encoder, buckets=max(HASHED_WEIGHTS // (blocks * (1 + rank)), 1))
    state.scaling, state.stats = centring, state.stats.taken(is_far)
    state.prior = state.prior.untuned()
    learner.upkeep = CompactWarmUp(old.tuned, old.recent, 2 ** state.count.bit_length())
    if isinstance(old, WarmUp):
        timing = {name: getattr(old, name) for name in ("elapsed", "pace", "spread", "next_copy")}
        learner.upkeep = replace(learner.upkeep, **timing)
