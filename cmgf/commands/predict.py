"""`cmgf predict`: a row of predictions, with their intervals, for each row of a table."""

import sys
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from cmgf.columns.judging import ID_LIKE
from cmgf.commands import terminal, writing
from cmgf.commands.files import check_output, is_standard_output, load_model, reading
from cmgf.commands.notes import KnownLevels, Notes
from cmgf.commands.settings import check_level
from cmgf.estimators.building import Estimator
from cmgf.estimators.regressor import Regressor
from cmgf.features import frames
from cmgf.limits import MAX_COLUMNS
from cmgf.tables.adapting import for_predicting
from cmgf.tables.schema import Arguments
from cmgf.tables.table import Dialect
from refimpl.model.errors import InputError


def predict(
    source: Path,
    path: Path,
    dialect: Dialect,
    output: Path | None,
    level: float,
    keep: list[str],
    as_json: bool,
) -> None:
    """Write the predictions of the model at `source`, after the columns to `keep`."""
    output = None if output is None or is_standard_output(output) else output
    check_output(output, source, path)
    check_level(level)
    suffix = writing.format_of(output, as_json)
    model = load_model(source)
    schema = Notes.of(model).schema
    if model.n_features_in_ > MAX_COLUMNS and not schema.width:
        raise InputError(f"{source} was fitted in Python on a very wide array: predict there")
    with reading(path), terminal.progress() as bar:
        table = schema.table(path, dialect, KnownLevels(model))
        positions = schema.positions(table)
        ids = [name for name, why in schema.left_out.items() if why == ID_LIKE]
        kept = table.positions(keep) or [positions[name] for name in ids if name in positions]
        if schema.width and any(kept):
            raise InputError("of svmlight rows, --keep can copy only the label")
        schema, survey = for_predicting(schema, table)

        def results() -> Iterator[pa.Table]:
            done = 0
            for cells in table.ahead():
                given = schema.arguments(schema.read(cells, positions))
                if not isinstance(given["X"], frames.Table):
                    # An svmlight feature that training never reached has no weight.
                    given["X"] = given["X"][:, : schema.width]
                made = {"row": cells.rows} | _predictions(model, given, level)
                copied = {_unused(table.names[j], made): cells.columns[j] for j in kept}
                yield pa.table({"row": cells.rows} | copied | made)
                done += len(cells.rows)
                if output is not None:
                    bar(1, done, survey.rows if table.rereadable else None)

        writing.write(results(), output, suffix)
    for remark in table.remarks:
        print(remark, file=sys.stderr)


def _unused(name: str, taken: Container[str]) -> str:
    return f"input_{name}" if name in taken else name


def _predictions(
    model: Estimator, given: Arguments, level: float
) -> dict[str, np.ndarray | pa.Array]:
    if isinstance(model, Regressor):
        low, high = model.predict_interval(level=level, of="y", **given)
        return {"prediction": model.predict(**given), "low": low, "high": high}
    X, times = given["X"], given.get("times")
    low, high = model.predict_interval(X, level, times)
    probabilities, classes = model.predict_proba(X, times), model.classes_.tolist()
    columns = {"prediction": pa.array(classes).take(probabilities.argmax(axis=1))}
    for k in range(len(classes) == 2, len(classes)):
        for prefix, values in (("p", probabilities), ("low", low), ("high", high)):
            columns[f"{prefix}_{classes[k]}"] = values[:, k]
    return columns
