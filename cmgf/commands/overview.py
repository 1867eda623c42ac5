"""A model as plain data, which is what `--json` prints, and as sentences."""

from collections import Counter
from typing import NamedTuple, NotRequired, TypedDict

from cmgf.commands.notes import Notes
from cmgf.commands.settings import Settings
from cmgf.commands.trials import Trial
from cmgf.commands.wording import counted, rounded
from cmgf.estimators.building import Estimator
from cmgf.estimators.summary import SummaryRow
from cmgf.learning.centring import categories
from cmgf.limits import MAX_NAMED_LEVELS
from cmgf.responses.table import RESPONSES
from cmgf.tables.schema import ClassLabel

_LEADING = 5  # weights of a column, that are ranked among the others
_SEVERAL = 3  # levels, without which their standard deviation says little
_DRIFTS = {
    "all": "The weights drift, with a variance of {}.",
    "some": "Some weights drift, with variances of up to {}.",
    "intercept": "The intercept drifts, with a variance of {}.",
    "none": "The weights may drift, but have lately been predicted best without.",
}


class Run(TypedDict):
    """The rows that a resumed fit learnt, their loss, and the columns that the model lacks."""

    rows: int
    log_loss: float | None
    new_columns: list[str]


class Totals(NamedTuple):
    """The rows that were predicted, their weight, and the model's and the base rate's loss."""

    rows: int
    weight: float
    loss: float
    base: float


class Overview(TypedDict):
    """What is shown of a model. Only a fit has `remarks`, which are about the table it read."""

    target: str | None
    family: str
    family_guessed: bool
    family_trials: list[Trial]
    classes: list[ClassLabel] | None
    rows: int
    columns: dict[str, str]
    left_out: dict[str, str]
    drift: float
    static: bool
    drifting: str
    late_rows: int
    wild_rows: int
    wild_values: dict[str, list[float]]
    covariance: str | int
    weight_count: int
    passes: int
    looks_sorted: bool
    log_loss: float | None
    base_log_loss: float | None
    log_evidence: float
    levels: dict[str, int]
    group_sd: dict[str, float]
    reference: Settings
    weights: list[SummaryRow]
    remarks: NotRequired[list[str]]
    this_run: NotRequired[Run]


def totals(notes: Notes) -> Totals:
    """The sums of a model's history."""
    if not notes.history.rows:
        return Totals(0, 0.0, 0.0, 0.0)
    _, *sums = notes.history.losses(notes.schema.classes is not None).sum(axis=0).tolist()
    return Totals(notes.history.rows, *sums)


def overview(
    model: Estimator,
    notes: Notes,
    reference: Settings | None = None,
    max_levels: int = MAX_NAMED_LEVELS,
) -> Overview:
    """The model's settings, losses and weights."""
    schema, target = notes.schema, notes.schema.column("y")
    state, sums = model._state, totals(notes)
    return {
        "target": target.name if target else None,
        "family": schema.family,
        "family_guessed": bool(notes.options) and "family" not in notes.options,
        "family_trials": notes.trials,
        "classes": schema.classes,
        "rows": int(model.n_rows_),
        "columns": {c.name: c.kind for c in schema.columns if c.role == "X"},
        "left_out": schema.left_out,
        "drift": float(model.drift_),
        "static": not state.options.drifts,
        "drifting": model.drifting_,
        "late_rows": model.n_late_rows_,
        "wild_rows": model.n_wild_rows_,
        "wild_values": model.wild_values_,
        "covariance": model.covariance_,
        "weight_count": model.n_weights_,
        "passes": notes.passes,
        "looks_sorted": notes.looks_sorted,
        "log_loss": sums.loss / sums.weight if sums.weight else None,
        "base_log_loss": sums.base / sums.weight if sums.weight else None,
        "log_evidence": float(model.log_evidence_),
        "levels": {
            state.encoder.column_name(column): len(category.places)
            for column, category in categories(state).items()
        },
        "group_sd": model.group_sd_,
        "reference": reference or {},
        "weights": list(model.summary(reference=reference, max_levels=max_levels)),
    }


def subject(target: str | None, classes: list[ClassLabel] | None) -> str:
    """What a model predicts."""
    name = target or "the target"
    if not classes:
        return name
    if len(classes) == 2:
        return f"{name} = {classes[1]} (against {classes[0]})"
    return f"{name} ({len(classes)} classes)"


def headline(view: Overview) -> str:
    """What kind of model it is, and of what."""
    kind, of = RESPONSES[view["family"]].title, subject(view["target"], view["classes"])
    return f"{kind[0].upper()}{kind[1:]} of {of} on {counted(view['rows'], 'row')}"


def origins(view: Overview) -> str:
    """What the weights of levels and of classes are measured from, if there are any."""
    sentences = [
        f"The levels of {column} are measured from {'a missing cell' if level is None else level}."
        for column, level in view["reference"].items()
    ]
    if view["levels"].keys() - view["reference"].keys():
        which = "Other levels" if sentences else "Levels"
        sentences.append(f"{which} are measured from their column's average row.")
    if len(view["classes"] or ()) > 2:
        sentences.append("A class's weights are measured from the mean of the classes.")
    return " ".join(sentences)


def omits_levels(view: Overview) -> bool:
    """Whether a column has more levels than are listed."""
    listed = {(w["column"], w["term"]) for w in view["weights"] if w["column"] in view["levels"]}
    return len(listed) < sum(view["levels"].values())


def groups(view: Overview) -> list[tuple[str, int, float]]:
    """The columns of several levels, with their number and their sd, the most varied first."""
    found = [(name, view["levels"][name], sd) for name, sd in view["group_sd"].items()]
    return sorted((each for each in found if each[1] >= _SEVERAL), key=lambda each: -each[2])


def facts(view: Overview) -> list[str]:
    """The choices that were made for the user, and how the model was fitted."""
    lines = [_covariance(view)]
    classes = view["classes"] or []
    if view["family_trials"]:
        lines += _choice(view["family_trials"])
    elif view["family_guessed"] and len(classes) > 2 and type(classes[0]) is int:
        lines.append("The target's numbers look like labels. If they are amounts, pass --family.")
    elif view["family_guessed"] and not classes:
        lines.append(f"Family: {view['family']}. To choose another, pass --family.")
    for reason in dict.fromkeys(view["left_out"].values()):
        names = [name for name, why in view["left_out"].items() if why == reason]
        lines.append(f"Left out as {reason}: {', '.join(names)}.")
        if reason.endswith("levels"):
            lines.append("Name a column in --categorical to use all its levels.")
    if dates := [name for name, kind in view["columns"].items() if kind == "date"]:
        lines.append(f"Dates count in days: {', '.join(dates)}.")
    if view["wild_rows"]:
        lines.append(_wild_rows(view))
    if view["late_rows"]:
        lines.append(
            f"Learnt at the latest time, since they came late: {counted(view['late_rows'], 'row')}."
        )
    if not view["static"]:
        lines.append(_DRIFTS[view["drifting"]].format(f"{view['drift']:.3g} per unit of time"))
    elif view["passes"] == 1:
        lines.append("The rows were shuffled and learnt again, so their order does not matter.")
    elif view["passes"]:
        lines.append(
            "The rows were revisited until the fit settled, so their order does not matter."
        )
    return lines


def _choice(trials: list[Trial]) -> list[str]:
    """The family that was chosen, and the one that came second."""

    def scored(trial: Trial) -> str:
        loss, rmse = trial["log_loss"], trial["rmse"]
        if loss is None or rmse is None:
            return f"{trial['family']}, which failed"
        why = ", whose mean runs away in a column's tail" if trial["overshoots"] else ""
        return f"{trial['family']} (log loss {loss:.3f}, RMSE {rounded(rmse)}){why}"

    first, second = trials[:2]
    return [
        f"Family: {scored(first)}, chosen by predicting {counted(first['rows'], 'sampled row')}.",
        f"Second came {scored(second)}. To choose for yourself, pass --family.",
    ]


def _wild_rows(view: Overview) -> str:
    rows = counted(view["wild_rows"], "row")
    line = f"Given less weight, for a number far outside its column's range: {rows}"
    examples = [
        f"{name} = {max(values, key=abs):g}" for name, values in view["wild_values"].items()
    ]
    return f"{line}, as with {', '.join(examples[:_LEADING])}." if examples else f"{line}."


def _covariance(view: Overview) -> str:
    form, count, listed = view["covariance"], view["weight_count"], len(view["weights"])
    line = f"Covariance: {form if isinstance(form, str) else f'rank {form}'}"
    line += f", over {counted(count, 'weight')}"
    if form not in ("dense", "grouped") and not view["passes"]:
        line += ", learnt in one pass"
    if listed < count:
        line += f". Not listed, as unused, rare or hashed: {count - listed:,}"
    return f"{line}."


def caution(view: Overview) -> str | None:
    """What sorted rows did to the result."""
    if not view["looks_sorted"]:
        return None
    if view["passes"]:
        return "The rows look sorted by the target, which flatters this loss but not the weights."
    return (
        "The rows look sorted by the target and were learnt in one pass, so their order may have "
        "biased the weights. Shuffle the rows, or fit them all from one file without --drift."
    )


def ranked(weights: list[SummaryRow]) -> list[SummaryRow]:
    """The columns' weights, those that are most surely not zero first.

    Past a few of each column the rest come last, so that many levels cannot hide the other columns.
    """
    effects = (weight for weight in weights if weight["column"] is not None)
    taken: Counter[str | None] = Counter()
    leading: list[SummaryRow] = []
    rest: list[SummaryRow] = []
    for weight in sorted(effects, key=lambda weight: -abs(weight["mean"]) / (weight["sd"] or 1)):
        taken[weight["column"]] += 1
        (leading if taken[weight["column"]] <= _LEADING else rest).append(weight)
    return leading + rest


def reach(weights: list[SummaryRow]) -> float:
    """How far from zero the intervals go, per standard deviation or level."""
    return max((w["scale"] * max(-w["low"], w["high"]) for w in weights), default=0.0)
