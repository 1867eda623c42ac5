"""Gives a classifier's learner a class that it lacks.

In the warm-up every row is still at hand, so the learner starts again with the class. After it, the
belief is carried over, and the class starts at its prior.
"""

from dataclasses import replace

import numpy as np

from cmgf.features.encoder import Coded
from cmgf.learning.blocks import Reblocking, relabelled
from cmgf.learning.compacting import bucket_count, make_compact
from cmgf.learning.grouped.regrouping import regroup
from cmgf.learning.learner import Learner
from cmgf.learning.replay import Replay
from cmgf.learning.state import State
from cmgf.learning.upkeep import WARM_UP
from cmgf.responses.base import Response


def rows_to_start_again(learner: Learner) -> int:
    """For how many more rows a new class would count as having been there from the first."""
    count = learner.state.count
    return max(WARM_UP - count, 0) if learner.upkeep.history is not None or not count else 0


def add_classes(learner: Learner, response: Response, cells: Coded) -> None:
    """Give a draft a response with more blocks, before it learns rows of these coded cells."""
    state = learner.state
    if state.encoder.is_compact and not state.encoder.hashed:
        buckets = bucket_count(response.blocks, state.options.rank)
        state.encoder = replace(state.encoder, buckets=buckets)
    if rows_to_start_again(learner):
        _start_again(learner, response, cells)
    else:
        _carry_over(learner, response)


def _start_again(learner: Learner, response: Response, cells: Coded) -> None:
    state, encoder, history = learner.state, learner.state.encoder, None
    if state.count:
        assert state.response.labels and response.labels
        codes = state.response.labels.codes_in(response.labels)
        history = relabelled(learner.upkeep.whole_history(state), codes)
        if isinstance(cells, np.ndarray):
            cells = np.vstack([history.inputs, cells])
        else:
            cells = history.inputs
    fresh = Learner.starting(state.options, response, encoder.width, encoder.names)
    if encoder.is_compact:
        make_compact(fresh)
    elif encoder.groups:
        regroup(fresh, encoder.grouped_columns)
    fresh.grow(encoder, cells)
    fresh.state.clock = state.clock
    if history is not None:
        fresh.learn(history, predicting=False)
    learner.state, learner.upkeep = fresh.state, fresh.upkeep


def _carry_over(learner: Learner, response: Response) -> None:
    state, old, new = learner.state, learner.state.response.labels, response.labels
    assert old and new
    # A model that has had one label has a place for its partner, which any new class can take.
    if len(old.known) == 1:
        partner = next(label for label in new.known if label not in old.codes)
        old = replace(old, known=(*old.known, partner))
    change, codes = Reblocking.between(old, new), old.codes_in(new)
    if state.response.blocks == 1 and isinstance(learner.upkeep, Replay):
        _double_prior(state)
    state.prior, state.response = state.prior.reblocked(state.roles(), change), response
    state.beliefs = state.beliefs.reblocked(change, state.law())
    if state.order.last is not None:
        state.order = replace(state.order, last=float(codes[int(state.order.last)]))
    learner.upkeep = learner.upkeep.reblocked(state, change, codes)


def _double_prior(state: State) -> None:
    """Give the log odds the prior of a difference of two blocks, so that the change is exact."""
    law = state.law()
    product = state.dense.factor(0, law).times(law.widened(law.variances))
    state.beliefs = state.dense.holding([product.belief], state.dense.is_root)
