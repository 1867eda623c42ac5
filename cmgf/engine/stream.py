"""The loop that takes a learner through a batch.

Everything but the filter's own step happens at row counts that depend on the rows alone, so no
result depends on how they were cut into batches.
"""

import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from cmgf.engine import backends, threads
from cmgf.engine.batches import span
from cmgf.engine.learner import Learner
from cmgf.engine.mixture import Mixture
from refimpl.model.arrays import Array
from refimpl.model.results import Records
from refimpl.model.rows import Rows


class Outcome(NamedTuple):
    """Some rows' E[y], if it was wanted, and log probabilities, from before they were learnt."""

    predictions: Array
    log_probabilities: Array


def learn(learner: Learner, rows: Rows, predicting: bool, expected: int = 0) -> list[Outcome]:
    """Absorb the rows in order. The stream is `expected` to reach some length, if that is known."""
    total = max(learner.count + len(rows), expected)
    saving = learner.saving(rows) * len(rows) * len(learner.beliefs)
    if backends.worth_compiling_again((learner.options.family, learner.size), len(rows), saving):
        total = sys.maxsize
    parts = learner.prepared(rows)
    return [each for part in parts for each in _learn(learner, part, predicting, total)]


def _learn(learner: Learner, rows: Rows, predicting: bool, total: int) -> list[Outcome]:
    """Absorb part of a batch, after which the learner will have `total` rows."""
    size, first, last = learner.chunk_rows, learner.count, learner.count + len(rows)
    outcomes: list[Outcome] = []

    def account(
        segment: Rows, inputs: Array, records: Records, foreseen: Records, usual: Array
    ) -> None:
        shares, log_probabilities = learner.absorbed(segment, inputs, records, foreseen)
        predictor = foreseen["predictor_means"], foreseen["predictor_variances"]
        mixture = Mixture(
            learner.options, learner.noises, shares, *predictor, segment.trials, usual
        )
        predictions = mixture.mean(learner.compiles(segment, total)) if predicting else None
        outcomes.append(Outcome(predictions, log_probabilities))

    with threads.suited(learner.size), ThreadPoolExecutor(1) as clerk:
        count, due = first, learner.next_tuning()
        accounting: Future | None = None
        while count < last:
            segment = span(rows, count - first, min(count + size, due) - first)
            familiar = learner.first_novelty(segment)
            segment = span(segment, 0, max(familiar, 1))
            ends, inputs, records = learner.run(learner.beliefs, segment, total)
            if accounting:
                accounting.result()
            foreseen, count = records, count + len(segment)
            usual = learner.prior.level + (0 if segment.offsets is None else segment.offsets)
            if learner.lacks_unit:
                # With no unit for y there is no density, so the evidence is given these rows.
                foreseen = records | {"log_predictives": 0 * records["log_predictives"]}
            if not familiar:
                # The row is predicted as things stood, and learnt in the units that it reveals.
                learner.wake(segment)
                ends, inputs, records = learner.run(learner.beliefs, segment, total)
            learner.beliefs = ends
            if familiar == size and count < min(due, last):
                # The accounts change nothing that the filter reads, so both can run at once.
                accounting = clerk.submit(account, segment, inputs, records, foreseen, usual)
            else:
                account(segment, inputs, records, foreseen, usual)
                due = learner.next_tuning()
    return outcomes
