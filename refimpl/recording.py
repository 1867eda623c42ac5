"""Recorders, which watch the filter's loop and keep the history and the evidence."""

from collections.abc import Collection
from operator import attrgetter
from typing import cast

import numpy as np

from refimpl import evidence
from refimpl.gaussian import Linearisation, Predictor
from refimpl.model.arrays import NUMPY, Scalar
from refimpl.model.checks.sizes import check_record
from refimpl.model.errors import Status
from refimpl.model.records import Records, emission_records, record_shapes
from refimpl.model.rows import Row, Rows
from refimpl.models import GLM, Model, StateSpaceModel, Update

# Where each record is found in an `Update`.
_FIELDS = {
    "predicted_means": attrgetter("predicted.mean"),
    "predicted_covariances": attrgetter("predicted.covariance"),
    "filtered_means": attrgetter("posterior.mean"),
    "filtered_diagonals": attrgetter("posterior.variances"),
    "filtered_covariances": attrgetter("posterior.covariance"),
    "predictor_means": attrgetter("predictor.mean"),
    "predictor_variances": attrgetter("predictor.variance"),
    "site_precisions": attrgetter("stand_in.precision"),
    "site_shifts": attrgetter("stand_in.shift"),
    "gaussian_log_predictives": attrgetter("log_density"),
}
_MOST_WAITING = 256  # rows whose predictors are held until they are scored


class Recorder:
    """Fills the named records and, if it `scores`, the evidence, with one entry for each row."""

    def __init__(self, model: Model, rows: Rows, names: Collection[str], scores: bool) -> None:
        self.rows, self.names = rows, names
        shapes = record_shapes(model, names, scores, rows)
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


class GLMRecorder(Recorder):
    """Scoring a GLM's rows needs only their predictors, so it takes many at a time."""

    def __init__(self, model: GLM, rows: Rows, names: Collection[str], scores: bool) -> None:
        super().__init__(model, rows, names, scores)
        self.family = model.family
        self.waiting: list[Predictor] = []

    def add(self, row: Row, update: Update) -> None:
        super().add(row, update)
        if "log_predictives" not in self.records:
            return
        self.waiting.append(cast(Predictor, update.predictor))
        if len(self.waiting) == _MOST_WAITING or row.number == len(self.rows.y) - 1:
            span = slice(row.number + 1 - len(self.waiting), row.number + 1)
            predictors = Predictor(*map(np.array, zip(*self.waiting, strict=True)))
            scores = evidence.log_predictives(self.family, self.rows[span], predictors)
            self.records["log_predictives"][span], self.waiting = scores, []


class StateSpaceRecorder(Recorder):
    """Also keeps the predicted moments of y, and scores y by the model's own density."""

    def __init__(
        self, model: StateSpaceModel, rows: Rows, names: Collection[str], scores: bool
    ) -> None:
        super().__init__(model, rows, names, scores)
        self.model = model

    def add(self, row: Row, update: Update) -> None:
        super().add(row, update)
        linear = cast(Linearisation, update.stand_in)
        if "emission_means" in self.records:
            for name, value in self._emission(update, linear).items():
                self._store(name, row, value)
        if "log_predictives" in self.records:
            correction = evidence.log_correction(self.model, update.posterior, linear, row)
            self._store("log_predictives", row, update.log_density + correction)

    def _emission(self, update: Update, linear: Linearisation) -> Records:
        belief = update.predicted
        slope = linear.slope[:, : len(belief.mean)]
        mean = slope @ belief.mean + linear.offset
        if linear.noise.ndim == 1:
            shared = linear.slope[:, len(belief.mean) :]
            spread = np.hstack([slope @ belief.triangular_root(), shared])
        else:
            spread = belief.project(slope).variance
        return emission_records(NUMPY, self.names, mean, spread, linear.noise)

    def _store(self, name: str, row: Row, value: Scalar) -> None:
        if name not in self.records:
            shape = len(self.rows), *np.shape(value)
            check_record(name, shape)
            self.records[name] = np.empty(shape)
        self.records[name][row.number] = value


def recorder_for(model: Model, rows: Rows, names: Collection[str], scores: bool) -> Recorder:
    """The recorder that suits the model."""
    if isinstance(model, GLM):
        return GLMRecorder(model, rows, names, scores)
    return StateSpaceRecorder(cast(StateSpaceModel, model), rows, names, scores)
