"""Single events against a diagonal belief, which is written in place where they touch it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cmgf.engine import touched
from cmgf.engine.compact import CompactLearner
from cmgf.engine.extras import Extras
from cmgf.engine.shortcut import Shortcut, Step
from cmgf.features.events import coded_event, has_terms
from cmgf.limits import MAX_MAGNITUDE
from refimpl import compact
from refimpl.model.arrays import Array
from refimpl.model.rows import Rows, Site


class SparseShortcut(Shortcut):
    """An event is kept as its places and their scaled entries."""

    def __init__(self, learner: CompactLearner) -> None:
        super().__init__(learner)
        self.magnitudes, self.centring = learner.magnitudes, learner.centring
        self.rate, self.owed = float(learner.drifts()[0]), float(learner.owed[0])
        self.start = learner.vocabulary.start
        self.intercept = np.zeros(int(learner.options.fit_intercept), int)
        self.due: Any = None  # what absorbing the last step would write

    def _entries(self, x: Any) -> tuple[Array, Array] | None:
        """`WideVocabulary.coded` for one row: its places, in order, and their values."""
        vocabulary = self.vocabulary
        if type(x) in (sparse.csr_array, sparse.csr_matrix):
            fits = x.shape in ((1, vocabulary.width), (vocabulary.width,)) and not vocabulary.names
            if not (fits and x.dtype.kind in "fiub" and x.has_canonical_format and x.data.all()):
                return None
            places, values = x.indices + self.start, x.data
        elif (cells := coded_event(vocabulary, x)) is None:
            return None
        elif not vocabulary.names:
            places = np.flatnonzero(cells)
            places, values = places + self.start, cells[places]
        else:
            return self._named_entries(cells)
        return np.concatenate([self.intercept, places]), np.concatenate(
            [self.intercept + 1.0, values]
        )

    def _named_entries(self, cells: Array) -> tuple[Array, Array] | None:
        vocabulary, gaps = self.vocabulary, np.isnan(cells)
        if not has_terms(vocabulary, gaps):
            return None
        numbers, levels = cells[vocabulary.number_columns], cells[vocabulary.category_columns]
        used = abs(numbers) > 0
        ones = self.intercept, levels[levels >= 0].astype(int), vocabulary.missing_terms[gaps]
        places = np.concatenate([vocabulary.number_terms[used], *ones])
        values = np.concatenate([numbers[used], np.ones(sum(map(len, ones)))])
        order = places.argsort()
        places = places[order]
        return (places, values[order]) if (places[1:] > places[:-1]).all() else None

    def projected(self, x: Any, extras: Extras) -> Step | None:
        if (found := self._entries(x)) is None or not len(found[0]):
            return None
        places, values = found
        if (key := (places.tobytes(), values.tobytes(), extras.offset, extras.gap)) == self.key:
            return self.step
        if not math.sqrt(values.dot(values)) <= MAX_MAGNITUDE:
            return None
        scales = self.magnitudes.following(places, abs(values))
        entries = values / scales if self.options.automatic else values
        reached, inputs = self.centring.applied_to_one(places, entries)
        owed = self.owed + self.rate * extras.gap
        belief = touched.part(self.family, self.belief, reached, owed)
        projection = compact.project(belief, self.design(inputs), extras.offset)
        self.key, self.step = key, Step(belief, projection, (places, entries))
        self.due = scales, reached, owed
        return self.step

    def absorb(self, step: Step, site: Site) -> None:
        end = compact.absorb(step.belief, step.projection, site)
        scales, reached, self.owed = self.due
        touched.store(self.family, self.belief, reached, end, self.owed)
        self.magnitudes.learn_one(step.event[0], scales)

    def restored(self, learner: Any, rows: Rows, events: tuple) -> tuple[Rows, Array]:
        places, entries = map(np.concatenate, zip(*events, strict=True))
        ends = np.cumsum([0, *(len(event[0]) for event in events)])
        inputs = sparse.csr_array((entries, places, ends), (len(events), self.vocabulary.size))
        learner.owed = np.array([self.owed])
        learner.magnitudes.rank(np.unique(places))
        gaps = np.ones(len(rows)) if rows.gaps is None else rows.gaps
        return replace(rows, inputs=inputs, gaps=gaps), inputs
