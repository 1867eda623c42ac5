"""The types of the commands' arguments and options. It imports little, so that --help is quick."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from cmgf.limits import MAX_RANK


def option(
    text: str,
    panel: str | None,
    *names: str,
    metavar: str | None = None,
    min: int | None = None,
    callback: Callable[..., object] | None = None,
) -> typer.models.OptionInfo:
    """An option with this help, listed in this panel."""
    return typer.Option(
        *names,
        help=text,
        rich_help_panel=panel,
        show_default=False,
        metavar=metavar,
        min=min,
        callback=callback,
    )


def column(text: str, *names: str) -> typer.models.OptionInfo:
    """An option that names columns."""
    return option(
        text, "Columns (by name, by number from 1, or first or last)", *names, metavar="COLUMN"
    )


def cells(text: str) -> typer.models.OptionInfo:
    """An option that gives cells of a row."""
    return option(f"{text} Repeat it for more columns.", None, metavar="COLUMN=VALUE")


def auto_or_number(text: str | None) -> str | float | None:
    """The word auto, or a number of zero or more."""
    if text is None or text == "auto":
        return text
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise typer.BadParameter("give auto, or a number of zero or more")


def drift_rates(text: str | None) -> str | float | dict[str, float] | None:
    """One rate of drift, or one for each of some columns."""
    if text is None or "=" not in text:
        return auto_or_number(text)
    pairs = [part.rpartition("=") for part in text.split(",")]
    try:
        return {name.strip(): float(rate) for name, _, rate in pairs}
    except ValueError:
        raise typer.BadParameter("give rates by column, as in intercept=1e-3,price=1e-5") from None


def covariance_form(text: str | None) -> str | int | None:
    """The name of a form of covariance, or a rank."""
    if text in (None, "auto", "dense", "grouped", "diagonal"):
        return text
    if not str(text).isdecimal() or not 1 <= int(str(text)) <= MAX_RANK:
        raise typer.BadParameter(
            f"give auto, dense, grouped, diagonal, or a rank from 1 to {MAX_RANK}"
        )
    return int(str(text))


def _separator(text: str | None) -> str | None:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(text), text)
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise typer.BadParameter("give one character, or tab or space")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"no text encoding is named {name}") from None
    return name


_FILE = "How the file is written, if it cannot tell"
MANY = "Many files at once (give a quoted pattern, as in 'parts/*.parquet')"
File = Annotated[
    Path,
    typer.Argument(
        help="CSV, TSV, JSON Lines, xlsx, svmlight or Parquet, gzipped or not; - is standard input."
    ),
]
Model = Annotated[Path, typer.Argument(help="A saved model or a checkpoint.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Level = Annotated[float, typer.Option(help="The intervals' probability.")]
Exponentiate = Annotated[bool, typer.Option("--exponentiate", help="Give odds or rate ratios.")]
Separator = Annotated[str | None, option("A character, tab or space.", _FILE, callback=_separator)]
Header = Annotated[bool | None, option("Whether the columns have a row of names.", _FILE)]
Decimal = Annotated[Literal["point", "comma"] | None, option("1,234.5 or 1.234,5.", _FILE)]
Dates = Annotated[Literal["dmy", "mdy"] | None, option("Day first, or month first.", _FILE)]
Encoding = Annotated[str, option("Such as cp1252. Default: utf-8.", _FILE, callback=_encoding)]
Sheet = Annotated[str | None, option("The sheet of a workbook.", _FILE, metavar="NAME")]
Family = Literal["bernoulli", "categorical", "normal", "poisson", "negative_binomial", "binomial"]
