"""`cmgf report`: one HTML page that needs no script, font or network."""

from pathlib import Path

import jinja2

from cmgf.commands import charts, overview
from cmgf.commands.files import check_output, load_model
from cmgf.commands.history import label
from cmgf.commands.notes import Notes
from cmgf.commands.wording import rounded
from cmgf.files import replacing
from cmgf.limits import MAX_LISTED

_PATHS = 9
_OPEN_ROWS = 20


def report(source: Path, output: Path) -> Path:
    """Write the page for the model at `source`."""
    check_output(output, source)
    model = load_model(source)
    notes = Notes.of(model)
    view, history = overview.overview(model, notes, max_levels=MAX_LISTED), notes.history
    effects = overview.ranked(view["weights"])
    intercepts = [weight for weight in view["weights"] if weight["column"] is None]
    labelled = view["classes"] is not None
    followed = [w for w in effects or intercepts if label(w) in history.terms][:_PATHS]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cmgf.commands", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        view=view,
        headline=overview.headline(view),
        facts=overview.facts(view),
        caution=overview.caution(view),
        origins=overview.origins(view),
        groups=overview.groups(view),
        most_levels=MAX_LISTED if overview.omits_levels(view) else None,
        scale=notes.schema.response.predictor_name,
        label=label,
        rounded=rounded,
        first=effects[:_OPEN_ROWS],
        rest=effects[_OPEN_ROWS:],
        intercepts=intercepts,
        reach=overview.reach(effects),
        paths=[(label(weight), charts.path(history, weight)) for weight in followed],
        loss=charts.loss(history, labelled) if view["log_loss"] is not None else None,
        calibration=charts.calibration(history, labelled) if history.bins else None,
    )
    with replacing(output) as file:
        file.write(page.encode())
    return output
