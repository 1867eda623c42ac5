"""One event at a time."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from cmgf.engine.dense_shortcut import DenseShortcut
from cmgf.engine.learner import Learner
from cmgf.engine.options import Options
from cmgf.engine.shortcut import BankShortcut, Shortcut
from cmgf.engine.sparse_shortcut import SparseShortcut
from cmgf.estimators.base import OnlineEstimator
from cmgf.estimators.labels import Labels
from cmgf.features.frames import Table, read_event
from refimpl import InputError


class EventEstimator(OnlineEstimator):
    """Takes an ordinary event by a `Shortcut`, and any other as a batch of one row."""

    _shortcut: Shortcut | BankShortcut | None = None

    def learn_one(self, x: Any, y: Any, classes: Any = None, **options: Any) -> None:
        """Learn one dict or 1-D array. This is `partial_fit` on a batch of one row."""
        shortcut = self._shortcut or self._opened()
        if shortcut and (classes is None or self._same_classes(classes)):
            code = self._code(y)
            if code is not None and shortcut.learn(x, code, options):
                if not shortcut.room:
                    self._close()
                return
        self._learn(self._event(x, True), np.array([y]), classes, options, False)

    def _expected_one(self, x: Any, options: dict[str, Any]) -> Any:
        shortcut = self._shortcut or self._opened()
        mean = shortcut.expected(x, options) if shortcut else None
        if mean is None:
            mean = self._predicted(self._event(x, False), options, lambda each: each.mean(False))[0]
        return mean if type(mean) is float else mean.tolist()

    def _code(self, y: Any) -> float | None:
        if not isinstance(y, int | float | str | np.generic):
            return None
        if self._labels:
            return self._labels.codes.get(y)
        return None if isinstance(y, str | np.complexfloating) else float(y)  # type: ignore[arg-type]

    def _same_classes(self, classes: Any) -> bool:
        return self._labels is not None and set(classes) == self._labels.codes.keys()

    def _event(self, x: Any, learning: bool) -> Table:
        if not self.__sklearn_is_fitted__():
            return read_event(x, None)
        names, width = self._learner.vocabulary.names, self._learner.vocabulary.width
        if (
            names is None
            and hasattr(x, "keys")
            and not issparse(x)
            and (self._learner.count or not learning)
        ):
            if len(x) != width or set(x.keys()) != set(range(width)):
                raise InputError(
                    "the model learnt from arrays, whose columns have no names: pass an array, "
                    f"or a dict with the keys 0 to {width - 1}"
                )
            x = [x[j] for j in range(width)]
        if names and not learning and hasattr(x, "keys"):
            x = {name: cell for name, cell in x.items() if str(name) in names}
        return read_event(x, names)

    def _opened(self) -> Shortcut | BankShortcut | None:
        if self.__sklearn_is_fitted__():
            options = self._state.options
            if options == Options.checked(self._family(), options.blocks, vars(self)):
                self._shortcut = _shortcut_for(self._state)
        return self._shortcut

    def set_params(self, **parameters: Any) -> Self:
        self._close()
        self._shortcut = None
        return super().set_params(**parameters)

    def _close(self) -> None:
        """Do the bookkeeping that the shortcut put off."""
        if self._shortcut and self._shortcut.pending:
            learner = self._shortcut.closed()
            was_sorted = self._state.target.looks_sorted
            self._adopt(learner, self._labels)
            self._warn_of_order(learner, was_sorted)

    @property
    def _learner(self) -> Learner:
        self._close()
        return super()._learner

    def _adopt(self, learner: Learner, labels: Labels | None) -> None:
        super()._adopt(learner, labels)
        self._shortcut = None

    def __getstate__(self) -> dict[str, Any]:
        self._close()
        return {name: x for name, x in super().__getstate__().items() if name != "_shortcut"}


def _shortcut_for(learner: Any) -> Shortcut | BankShortcut | None:
    """None if the learner's next event cannot be an ordinary one."""
    members = len(learner.beliefs)
    if learner.lacks_unit or not (learner.count and learner.vocabulary.width):
        return None
    if learner.covariance != "dense":
        return (
            SparseShortcut(learner) if learner.covariance == "diagonal" and members == 1 else None
        )
    shortcuts: list[Shortcut] = [DenseShortcut(learner, member) for member in range(members)]
    return shortcuts[0] if members == 1 else BankShortcut(shortcuts)
