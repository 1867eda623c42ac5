"""The `cmgf` command. Each subcommand imports what it needs when it runs, so --help is quick."""

from pathlib import Path
from typing import Annotated

try:
    import typer
except ModuleNotFoundError:
    raise SystemExit('cmgf: the command line needs the app extra: pip install ".[app]"') from None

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


def main() -> None:
    """Run the command, reporting bad input and file errors in one line."""
    try:
        app()
    except (ValueError, OSError) as error:
        raise SystemExit(f"cmgf: {error}") from None
