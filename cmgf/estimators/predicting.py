"""The predictions that the classifier and the regressor share."""

from collections.abc import Callable

import numpy as np

from cmgf.arrays import Floats
from cmgf.estimators.fitted import Fitted
from cmgf.learning import posterior, threads
from cmgf.learning.intake import rows_to_predict
from cmgf.learning.validation import RowOptions
from cmgf.locking import locked
from refimpl import Predictive


class Predicting(Fitted):
    """Means and intervals for the rows of a table. Nothing that has been learnt is changed."""

    @locked
    def _expected(self, X: object, given: RowOptions) -> Floats:
        """E[y] for the rows of X, as users see it."""
        learner = self._fitted
        rows = rows_to_predict(learner, X, type(self).__name__, given)
        with threads.suited(learner.state.size):
            parts = [records.expected for records in learner.predict(rows, expecting=True)]
        return learner.state.response.shaped(np.concatenate(parts))

    @locked
    def _interval(
        self, X: object, given: RowOptions, ends: Callable[[Predictive], tuple[Floats, Floats]]
    ) -> tuple[Floats, Floats]:
        """The two `ends` that each row's predictive distribution gives, as users see them."""
        learner = self._fitted
        rows, state = rows_to_predict(learner, X, type(self).__name__, given), learner.state
        with threads.suited(state.size):
            parts = [
                ends(posterior.predictive(state, each))
                for each in learner.predict(rows, False, widened=True)
            ]
        first, second = (
            state.response.shaped(np.concatenate(end).reshape(-1, state.response.blocks))
            for end in zip(*parts, strict=True)
        )
        return np.minimum(first, second), np.maximum(first, second)
