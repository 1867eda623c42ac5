"""The `cmgf` command. Each subcommand imports what it needs when it runs, so --help is quick."""

import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

from cmgf import SHARDING_MODULES
from cmgf.commands import process
from cmgf.commands.wording import printable
from cmgf.limits import MAX_NAMED_LEVELS

if TYPE_CHECKING:
    from cmgf.commands.options import FitOptions

_INSTALL = 'The command line needs the app extra: pip install ".[app]"'
_INSTALL_DASK = '--workers and --scheduler need the dask extra: pip install ".[dask]"'
_LEVELS = 50  # of a column, that `show` lists

try:
    import typer

    from cmgf.commands.arguments import (
        MANY,
        AsJson,
        Dates,
        Decimal,
        Encoding,
        Exponentiate,
        Family,
        File,
        Header,
        Level,
        Model,
        Separator,
        Sheet,
        auto_or_number,
        cells,
        column,
        covariance_form,
        drift_rates,
        option,
    )
except ModuleNotFoundError:
    raise SystemExit(f"cmgf: typer is missing. {_INSTALL}") from None

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _about() -> None:
    """Online Bayesian inference with the conditional moments Gaussian filter."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder for the figures.")] = Path(
        "cmgf-demo"
    ),
    rows: Annotated[int, typer.Option(min=20, max=20_000, help="Rows to generate.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the generated data.")] = 0,
) -> None:
    """Compare online filters with the exact posterior of a logistic regression, with figures."""
    from cmgf.demo import run

    run(output, rows, seed)


@contextmanager
def _importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so the collector need never look at them."""
    gc.disable()
    try:
        yield
        import_module("cmgf.loading")
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def fit(
    file: File,
    target: Annotated[str | None, column("The column to predict.", "--target", "-t")] = None,
    output: Annotated[Path | None, option("Save the model here.", None, "--output", "-o")] = None,
    as_json: AsJson = False,
    columns: Annotated[list[str] | None, column("Use only these, as in a,b,c.")] = None,
    ignore: Annotated[list[str] | None, column("Leave these out.")] = None,
    categorical: Annotated[list[str] | None, column("Each text in these is a level.")] = None,
    time: Annotated[str | None, column("Numbers or dates that set the pace of the drift.")] = None,
    exposure: Annotated[str | None, column("What each count is out of, such as hours.")] = None,
    trials: Annotated[str | None, column("The trials that the target counts successes in.")] = None,
    weight: Annotated[str | None, column("How many rows each row stands for.")] = None,
    family: Annotated[
        Family | None,
        option(
            f"{', '.join(get_args(Family))}. Default: the one that predicts best.",
            "Model",
            metavar="NAME",
        ),
    ] = None,
    classes: Annotated[
        str | None, option("All the labels, if the file may lack some.", "Model", metavar="A,B,C")
    ] = None,
    drift: Annotated[
        str | None,
        option(
            "auto, a variance per unit time, or COLUMN=VARIANCE,... Default: 0.",
            "Model",
            callback=drift_rates,
        ),
    ] = None,
    prior_variance: Annotated[
        str | None, option("auto (the default), or a number.", "Model", callback=auto_or_number)
    ] = None,
    covariance: Annotated[
        str | None,
        option(
            "auto (the default), dense, grouped, diagonal or a rank.",
            "Model",
            callback=covariance_form,
        ),
    ] = None,
    resume: Annotated[
        Path | None, option("Go on from this model or checkpoint.", "Resuming")
    ] = None,
    all_new: Annotated[
        bool,
        option(
            "Learn every row, even if it looks like one learnt before.", "Resuming", "--all-new"
        ),
    ] = False,
    checkpoint: Annotated[Path | None, option("Keep a checkpoint here.", "Resuming")] = None,
    checkpoint_every: Annotated[
        int | None, option("Default: 100000.", "Resuming", min=1, metavar="ROWS")
    ] = None,
    workers: Annotated[
        int | None, option("Start this many processes here.", MANY, min=1, metavar="N")
    ] = None,
    scheduler: Annotated[
        str | None, option("Use a running Dask cluster.", MANY, metavar="ADDRESS")
    ] = None,
    separator: Separator = None,
    header: Header = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
) -> None:
    """Learn a model of one column of a table from the others."""
    with _importing():
        from cmgf.commands import fit, terminal
        from cmgf.tables.table import Dialect

    options = {
        "target": target,
        "columns": columns,
        "ignore": ignore,
        "categorical": categorical,
        "time": time,
        "exposure": exposure,
        "trials": trials,
        "weight": weight,
        "family": family,
        "classes": classes and [label.strip() for label in classes.split(",")],
        "drift": drift,
        "prior_variance": prior_variance,
        "covariance": covariance,
        "checkpoint_every": checkpoint_every,
    }
    given = cast(
        "FitOptions", {name: value for name, value in options.items() if value not in (None, [])}
    )
    dialect = Dialect(separator, header, decimal, dates, encoding, sheet)
    if workers is None and scheduler is None:
        view = fit.fit(file, dialect, given, output, checkpoint, resume, all_new)
    elif checkpoint or resume or checkpoint_every or all_new:
        raise ValueError(
            "a sharded fit starts afresh and mends a lost worker's part by itself, so it takes "
            "no --checkpoint or --resume"
        )
    else:
        from cmgf.commands import sharded

        view = sharded.fit(file, dialect, given, output, workers, scheduler)
    terminal.show(view, as_json, top=15)


@app.command()
def predict(
    model: Model,
    file: File,
    output: Annotated[
        Path | None,
        option(
            "A .csv, .tsv, .jsonl or .parquet file; add .gz to gzip it. Default: print.",
            None,
            "--output",
            "-o",
        ),
    ] = None,
    level: Level = 0.95,
    keep: Annotated[list[str] | None, column("Copy these. Default: the id-like ones.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON Lines.")] = False,
    separator: Separator = None,
    header: Header = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
) -> None:
    """Predict each row of a table, with an interval."""
    with _importing():
        from cmgf.commands.predict import predict
        from cmgf.tables.table import Dialect

    dialect = Dialect(separator, header, decimal, dates, encoding, sheet)
    predict(model, file, dialect, output, level, keep or [], as_json)


@app.command()
def show(
    model: Model,
    reference: Annotated[list[str] | None, cells("Measure a column's levels from this.")] = None,
    exponentiate: Exponentiate = False,
    levels: Annotated[
        int | None,
        option(f"The most of a column to list. Default: {_LEVELS}.", None, min=1, metavar="N"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a model's weights with their intervals, and its loss."""
    with _importing():
        from cmgf.commands import files, notes, overview, settings, terminal

    loaded = files.load_model(model)
    saved = notes.Notes.of(loaded)
    references = settings.settings(loaded, saved.schema, reference or [])
    most = levels or (MAX_NAMED_LEVELS if as_json else _LEVELS)
    terminal.show(overview.overview(loaded, saved, references, most), as_json, None, exponentiate)


@app.command()
def compare(
    model: Model,
    row: Annotated[list[str], typer.Argument(help="The row's cells.", metavar="COLUMN=VALUE")],
    against: Annotated[list[str], cells("A cell of the row to compare it with.")],
    at: Annotated[list[str] | None, cells("A cell of both. Default: the average.")] = None,
    level: Level = 0.95,
    exponentiate: Exponentiate = False,
    as_json: AsJson = False,
) -> None:
    """Print how much higher the prediction is for one row than for another, and how surely."""
    with _importing():
        from cmgf.commands.compare import compare

    compare(model, row, against, at or [], level, exponentiate, as_json)


@app.command()
def report(
    model: Model,
    output: Annotated[
        Path | None, option("Default: the model's name with .html.", None, "--output", "-o")
    ] = None,
) -> None:
    """Write one HTML page with a model's weights, their paths, its calibration and its loss."""
    with _importing():
        from cmgf.commands.report import report

    print(report(model, output or model.with_suffix(".html")))


def main() -> None:
    """Run the command, reporting bad input and file errors in one line."""
    for stream in (sys.stdout, sys.stderr):  # a table may hold what the terminal cannot show
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    process.announce_compiling()
    process.keep_pandas_out()
    try:
        with process.tidy_termination():
            app()
    except (ValueError, OSError) as error:
        raise SystemExit(f"cmgf: {printable(str(error))}") from None
    except ModuleNotFoundError as error:
        cure = _INSTALL_DASK if error.name in SHARDING_MODULES else _INSTALL
        raise SystemExit(f"cmgf: {error.name} is missing. {cure}") from None
    finally:
        gc.freeze()  # there is no need to look for garbage on the way out
