"""What the commands print. Text from a table is never markup, and never an escape sequence."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cmgf.commands import overview
from cmgf.commands.history import label
from cmgf.commands.overview import Overview
from cmgf.commands.wording import counted, printable, ratio_name, rounded
from cmgf.estimators.comparison import Comparison
from cmgf.estimators.summary import SummaryRow, exponentiated
from cmgf.responses.table import RESPONSES

_BAR_CELLS = 21


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


@contextmanager
def progress() -> Iterator[Callable[[int, int, int | None], None]]:
    """A bar on a terminal's standard error, to be told the pass, the rows done and their total."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("Looking over the columns", total=None)

        def update(number: int, rows: int, total: int | None) -> None:
            description = f"Pass {number}: {rows:,} rows"
            # A task that reaches its total stops its clock, and another pass may follow.
            bar.update(task, description=description, completed=rows, total=total and total + 1)

        yield update


def show(view: Overview, as_json: bool, top: int | None, exponentiate: bool = False) -> None:
    """Print a model's overview, with its `top` weights or all that it lists."""
    if as_json:
        weights = list(map(exponentiated, view["weights"])) if exponentiate else view["weights"]
        print(json.dumps({**view, "exponentiated": exponentiate, "weights": weights}, indent=2))
        return
    console = Console(highlight=False)
    console.print(_plain(overview.headline(view), "bold"))
    for line in (*view.get("remarks", ()), *overview.facts(view), overview.origins(view)):
        if line:
            console.print(_plain(line))
    console.print(_weights(view, top, console.width, exponentiate))
    if top is None and (groups := overview.groups(view)):
        console.print(_groups(groups))
    if view["log_loss"] is not None:
        console.print(
            f"Log loss, predicting each row before learning it: [bold]{view['log_loss']:.4f}[/] "
            f"(base rate: {view['base_log_loss']:.4f})"
        )
    if (run := view.get("this_run")) and run["log_loss"] is not None:
        console.print(
            f"On this run's {counted(run['rows'], 'row')}: [bold]{run['log_loss']:.4f}[/]"
        )
    if caution := overview.caution(view):
        (console if view["passes"] else Console(stderr=True)).print(_plain(caution, "yellow"))


def show_comparisons(title: str, note: str, lines: dict[str, Comparison], level: float) -> None:
    """Print some named comparisons of the same two rows, whose intervals have this `level`."""
    table = _table("", ["estimate", f"{100 * level:g}% low", "high", "P(higher)"])
    for name, each in lines.items():
        numbers = map(rounded, (each.estimate, each.low, each.high))
        table.add_row(_plain(name), *numbers, _chance(each.probability))
    console = Console(highlight=False)
    for part in (_plain(title, "bold"), _plain(note), table):
        console.print(part)


def _chance(probability: float) -> str:
    """Three decimals, which never claim certainty."""
    if probability > 0.999:
        return "> 0.999"
    return "< 0.001" if probability < 0.001 else f"{probability:.3f}"


def _table(first: str, headings: list[str], caption: str | None = None) -> Table:
    """A column of names, and columns of numbers under `headings`."""
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _groups(groups: list[tuple[str, int, float]]) -> Table:
    table = _table("column", ["levels", "sd of their weights"])
    for name, levels, sd in groups:
        table.add_row(_plain(name), f"{levels:,}", f"{sd:.3g}")
    return table


def _weights(view: Overview, top: int | None, width: int, exponentiate: bool) -> Table:
    weights = view["weights"]
    intercepts = [weight for weight in weights if weight["column"] is None]
    effects = [weight for weight in weights if weight["column"] is not None]
    caption = None
    if top is not None and len(weights) > top:
        effects, intercepts = overview.ranked(weights)[:top], intercepts * (len(intercepts) == 1)
        caption = f"The clearest few of {len(weights):,} weights. `cmgf show` has more."
    elif top is None and overview.omits_levels(view):
        caption = "A column of many levels shows its commonest. --levels N lists more."
    ratio = ratio_name(RESPONSES[view["family"]].predictor_name) or "exp(weight)"
    table = _table("term", [ratio if exponentiate else "weight", "95% low", "high"], caption)
    if bars := width >= 80:
        table.add_column("per sd, or per level", no_wrap=True)
    reach = overview.reach(effects)
    for weight in intercepts + effects:
        shown = exponentiated(weight) if exponentiate else weight
        cells = [_plain(label(weight))]
        cells += [Text(rounded(shown[key])) for key in ("mean", "low", "high")]
        if bars and reach and weight["column"] is not None:
            cells.append(_interval(weight, reach))
        table.add_row(*cells)
    return table


def _interval(weight: SummaryRow, reach: float) -> Text:
    half = _BAR_CELLS // 2
    low, mean, high = (
        half + round(half * weight[key] * weight["scale"] / reach)
        for key in ("low", "mean", "high")
    )
    cells = ["-" if low <= i <= high else " " for i in range(_BAR_CELLS)]
    cells[half], cells[mean] = "|", "o"
    sure = weight["low"] > 0 or weight["high"] < 0
    return Text("".join(cells), ("cyan" if mean > half else "magenta") if sure else "dim")
