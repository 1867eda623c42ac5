"""Recorders, which watch the filter's loop and keep the history and the evidence."""

from operator import attrgetter
from typing import cast

import numpy as np

from refimpl import evidence
from refimpl.gaussian import Linearisation, Predictor
from refimpl.model.errors import Status
from refimpl.model.records import Records, record_shapes
from refimpl.model.rows import Row, Rows
from refimpl.models import GLM, Model, StateSpaceModel, Update

# Where each record is found in an `Update`.
_FIELDS = {
    "filtered_means": attrgetter("posterior.mean"),
    "filtered_diagonals": attrgetter("posterior.variances"),
    "filtered_covariances": attrgetter("posterior.covariance"),
    "predictor_means": attrgetter("predictor.mean"),
    "predictor_variances": attrgetter("predictor.variance"),
    "site_precisions": attrgetter("stand_in.precision"),
    "site_shifts": attrgetter("stand_in.shift"),
}
_MOST_WAITING = 256  # rows whose predictors are held until they are scored


class Recorder:
    """Fills the records of these `shapes`, each of which has one entry for each of the rows."""

    def __init__(self, rows: Rows, shapes: dict[str, tuple[int, ...]]) -> None:
        self.rows = rows
        self.records = {name: np.empty((len(rows), *shape)) for name, shape in shapes.items()}

    def add(self, row: Row, update: Update) -> None:
        """Take note of one row."""
        for name in self.records.keys() & _FIELDS.keys():
            self.records[name][row.number] = _FIELDS[name](update)

    def finished(self) -> Records:
        """The records, once every row has been added."""
        for row in np.flatnonzero(~np.isfinite(self.records.get("log_predictives", 0))):
            raise Status.BREAKDOWN.error(f"at row {row}, ")
        return self.records


class GLMScorer(Recorder):
    """Also scores a GLM's rows. That needs only their predictors, so it takes many at a time."""

    def __init__(self, rows: Rows, shapes: dict[str, tuple[int, ...]], model: GLM) -> None:
        super().__init__(rows, shapes)
        self.family = model.family
        self.waiting: list[Predictor] = []

    def add(self, row: Row, update: Update) -> None:
        super().add(row, update)
        self.waiting.append(update.predictor)
        if len(self.waiting) == _MOST_WAITING or row.number == len(self.rows.y) - 1:
            span = slice(row.number + 1 - len(self.waiting), row.number + 1)
            predictors = Predictor(*map(np.array, zip(*self.waiting, strict=True)))
            scores = evidence.log_predictives(self.family, self.rows[span], predictors)
            self.records["log_predictives"][span], self.waiting = scores, []


class StateSpaceScorer(Recorder):
    """Also scores a `StateSpaceModel`'s rows: as Gaussians, and by its own density if it can."""

    def __init__(
        self, rows: Rows, shapes: dict[str, tuple[int, ...]], model: StateSpaceModel
    ) -> None:
        super().__init__(rows, shapes)
        self.model = model

    def add(self, row: Row, update: Update) -> None:
        super().add(row, update)
        linear = cast(Linearisation, update.stand_in)
        gaussian = evidence.gaussian_log_predictive(update.predictor, linear, row.y)
        self.records["gaussian_log_predictives"][row.number] = gaussian
        if self.model.has_evidence:
            correction = evidence.log_correction(self.model, update.posterior, linear, row)
            self.records["log_predictives"][row.number] = gaussian + correction


def recorder_for(model: Model, rows: Rows, names: tuple[str, ...], scores: bool) -> Recorder:
    """The recorder of the named records and, if it `scores`, of the evidence."""
    shapes = record_shapes(model, names, scores)
    if not scores:
        return Recorder(rows, shapes)
    if isinstance(model, GLM):
        return GLMScorer(rows, shapes, model)
    return StateSpaceScorer(rows, shapes, cast(StateSpaceModel, model))
