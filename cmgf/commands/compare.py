"""`cmgf compare`: how much higher the prediction is for one row than for another."""

import json
from pathlib import Path

from cmgf.commands import overview, terminal
from cmgf.commands.files import load_model
from cmgf.commands.notes import Notes
from cmgf.commands.settings import as_event, check_level, settings
from cmgf.commands.wording import ratio_name
from cmgf.estimators.comparison import Comparison
from cmgf.responses.labels import Label
from cmgf.tables.schema import Schema
from refimpl.model.errors import InputError


def compare(
    source: Path,
    row: list[str],
    against: list[str],
    at: list[str],
    level: float,
    exponentiate: bool,
    as_json: bool,
) -> None:
    """Print the difference of two rows' predictors and of their means. Both are `at` some cells."""
    check_level(level)
    model = load_model(source)
    schema = Notes.of(model).schema
    first, second = (settings(model, schema, [*texts, *at]) for texts in (row, against))
    if lone := first.keys() ^ second.keys():
        raise InputError(
            f"only one side has column {min(lone)!r}. Give it in both the row and --against, "
            "or once in --at"
        )
    found: list[tuple[str, Label, Comparison]] = []
    for of, is_ratio in (("predictor", exponentiate), ("mean", False)):
        result = model.compare(
            as_event(schema, first), as_event(schema, second), level, of=of, exponentiate=is_ratio
        )
        by_class = result if isinstance(result, dict) else {None: result}
        found += [(of, label, each) for label, each in by_class.items()]

    if as_json:
        listed = [{"of": of, "class": label, **each._asdict()} for of, label, each in found]
        view = {"row": first, "against": second, "exponentiated": exponentiate}
        print(json.dumps(view | {"comparisons": listed}, indent=2))
        return
    names = _names(schema, exponentiate)
    lines = {
        names[of] if label is None else f"{label}: {names[of]}": each for of, label, each in found
    }
    target = schema.column("y")
    subject = overview.subject(target.name if target else None, schema.classes)
    notes = [f"The model predicts {subject}."]
    if at:
        notes.append(f"Both rows have {', '.join(at)}.")
    if len(first) < len(model.column_kinds_):
        notes.append("The other columns are at their averages.")
    title = f"{', '.join(row)} against {', '.join(against)}"
    terminal.show_comparisons(title, " ".join(notes), lines, level)


def _names(schema: Schema, exponentiate: bool) -> dict[str, str]:
    """What to call each difference. A Normal's two are the same, so they share a name."""
    response = schema.response
    predictor = f"difference in {'score' if response.blocks > 1 else response.predictor_name}"
    if response.is_gaussian:
        mean = predictor
    elif response.has_log_link:
        mean = "difference in rate" if schema.column("exposure") else "difference in mean"
    else:
        mean = "difference in probability"
    ratio = ratio_name(response.predictor_name) or "exp(difference)"
    return {"predictor": ratio if exponentiate else predictor, "mean": mean}
