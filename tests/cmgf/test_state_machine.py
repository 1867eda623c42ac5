"""However rows are cut into batches and events, and whatever comes between, there is one answer."""

import copy
import pickle
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import cmgf
from refimpl import InputError
from tests.cmgf.simulated import TASKS, assert_same_posterior, estimator, expected, messy
from tests.cmgf.yardstick import between

ROWS, STEPS, LONGEST = 400, 16, 24
CLASSES = {"binary": [0, 1], "multiclass": [0, 1, 2]}
counts = st.integers(1, LONGEST)


@cache
def table(task):
    return messy(task, ROWS, seed=3)


class Stream(RuleBasedStateMachine):
    """One model takes the rows in any way. Each prediction must be that of a single batch."""

    def __init__(self, task):
        super().__init__()
        self.task, self.data, self.classes = task, table(task), CLASSES.get(task)

    @initialize(
        covariance=st.sampled_from(["dense", "grouped", "diagonal", 2]),
        drift=st.sampled_from([0.0, 1e-3, "auto"]),
    )
    def start(self, covariance, drift):
        self.fresh = lambda: estimator(self.task, covariance=covariance, drift=drift, replay=32)
        self.wanted = self.fresh().predict_then_fit(**self.rows(0, ROWS), classes=self.classes)
        self.model, self.count = self.fresh(), 3
        self.model.partial_fit(**self.rows(0, self.count), classes=self.classes)

    def rows(self, start, stop):
        return between(start, stop, *self.data)

    def taken(self, count):
        start, self.count = self.count, self.count + count
        return self.rows(start, self.count), self.wanted[start : self.count]

    @rule(count=counts)
    def batch(self, count):
        rows, wanted = self.taken(count)
        np.testing.assert_allclose(self.model.predict_then_fit(**rows), wanted, rtol=1e-7)

    @rule(count=counts, predicting=st.booleans())
    def events(self, count, predicting):
        rows, wanted = self.taken(count)
        # A bank's single predictions are the stream's only once its caller has proved prompt.
        predicting = predicting and self.model.drift != "auto"
        events, y = rows.pop("X").to_dict("records"), rows.pop("y")
        for t, event in enumerate(events):
            options = {name: values[t] for name, values in rows.items()}
            if predicting and self.classes:
                found = list(self.model.predict_proba_one(event).values())
                np.testing.assert_allclose(found, wanted[t], rtol=1e-7)
            elif predicting:
                found = self.model.predict_one(event, **options)
                np.testing.assert_allclose(found, wanted[t], rtol=1e-7)
            self.model.learn_one(event, y[t], **options)

    @rule()
    def checkpoint_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model.checkpoint(Path(folder) / "model")
            self.model = cmgf.load(Path(folder) / "model")

    @rule(copier=st.sampled_from([copy.copy, copy.deepcopy, pickle.dumps]))
    def copy_and_mislead_the_original(self, copier):
        original, copied = self.model, copier(self.model)
        self.model = pickle.loads(copied) if isinstance(copied, bytes) else copied
        original.partial_fit(**self.rows(0, 5))

    @rule()
    def look(self):
        expected(self.model, self.data[0][-5:])
        self.model.summary()

    @rule()
    def refuse_a_bad_batch(self):
        rows = self.rows(self.count, self.count + 5)
        rows["X"] = rows["X"].assign(city="new", income=[1, 2, 3, 4, np.inf])
        with pytest.raises(InputError, match="income"):
            self.model.partial_fit(**rows)

    @invariant()
    def no_row_is_lost(self):
        assert self.model.n_rows_ == self.count

    def teardown(self):
        if hasattr(self, "model"):
            whole = self.fresh().partial_fit(**self.rows(0, self.count), classes=self.classes)
            assert_same_posterior(self.model, whole, 1e-7)
            assert self.model.log_evidence_ == pytest.approx(whole.log_evidence_, rel=1e-8)


@pytest.mark.parametrize("task", TASKS)
def test_any_mixture_of_calls_has_one_answer(task):
    run_state_machine_as_test(lambda: Stream(task), settings=settings(stateful_step_count=STEPS))
