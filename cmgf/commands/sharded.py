"""`cmgf fit --workers` and `--scheduler`: one model of many files, each read by a worker."""

import glob
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from distributed import Client, KilledWorker

import cmgf
from cmgf.columns.column import Column
from cmgf.commands import sampling, terminal, trials
from cmgf.commands.files import check_model_output, reading
from cmgf.commands.fingerprints import Ledger, Recorder
from cmgf.commands.fit import unsaved
from cmgf.commands.learning import labelled
from cmgf.commands.notes import Notes
from cmgf.commands.options import DEFAULTS, FitOptions, choices_of, new_model
from cmgf.commands.overview import Overview, overview
from cmgf.commands.sampling import Sample
from cmgf.commands.wording import counted
from cmgf.responses.table import NORMAL
from cmgf.sharding import clusters, scheduling
from cmgf.sharding.suitability import check_shardable
from cmgf.tables.choosing import choose
from cmgf.tables.chunks import Chunk
from cmgf.tables.pooling import Findings, PooledSurvey
from cmgf.tables.schema import Arguments, Schema
from cmgf.tables.table import Dialect, NoRowsError, Table
from cmgf.tables.targets import candidates
from refimpl.model.errors import InputError

_MOST_REMARKS, _MOST_SAMPLED_FILES = 10, 16


def fit(
    pattern: Path,
    dialect: Dialect,
    options: FitOptions,
    output: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> Overview:
    """Learn the files that match `pattern`, save the model and describe it."""
    options, paths = DEFAULTS | options, _matches(pattern)
    if workers and scheduler:
        raise InputError("--workers starts a cluster and --scheduler uses one: give one of them")
    check_shardable(new_model(Schema(NORMAL.name, [], []), options))
    check_model_output(output, *paths)
    first = _first_table(paths, dialect, options.get("target"))
    with reading(first.path):
        if first.is_svmlight:
            options = FitOptions(target=first.names[0]) | options  # so that `choose` refuses it
        choices = choices_of(first, options)
    count = min(workers or 0, len(paths))
    try:
        with (
            terminal.progress() as bar,
            clusters.remote_client(scheduler)
            if scheduler
            else clusters.local_client(count) as client,
        ):
            schema, survey = choose(first, choices, partial(_survey, client, paths))
            allowed = candidates(schema, survey[first.position(schema.target)], choices)
            schema, tried = _family(client, paths, allowed, options, dialect)
            model = cmgf.fit_shards(
                new_model(schema, options),
                paths,
                partial(_batches, schema, dialect),
                client,
                schema.classes,
                lambda number, rows, _: bar(1 + number, rows, survey.rows),
            )
            ledger = _ledger(client, paths, schema, dialect) if output else Ledger()
    except KilledWorker:
        raise OSError(
            "one task has killed several workers, most likely for lack of memory. Use fewer "
            "workers, or smaller files"
        ) from None
    notes = Notes(schema, options, ledger=ledger, passes=int(model.n_iter_), trials=tried)
    if output is not None:
        model.save(output, notes=notes.to_json())
    remarks = [f"Read {counted(survey.rows, 'row')} from {counted(len(paths), 'file')}."]
    remarks += survey.remarks[:_MOST_REMARKS]
    if more := len(survey.remarks[_MOST_REMARKS:]):
        remarks.append(f"Left out {counted(more, 'more remark')}.")
    if skipped := survey.rows - model.n_rows_:
        why = "no target or no weight" if choices.weight else "no target"
        remarks.append(f"Skipped {counted(skipped, 'row')} with {why}.")
    return overview(model, notes) | {"remarks": remarks + unsaved(output)}


def _matches(pattern: Path) -> list[Path]:
    """Full paths, since the workers may be in another folder. A file counts once."""
    if str(pattern) == "-":
        raise InputError("workers cannot read standard input. Give a pattern, as in 'parts/*.csv'")
    names = (
        [str(pattern)] if pattern.exists() else glob.glob(str(pattern.expanduser()), recursive=True)
    )
    files = {path.resolve(): path.absolute() for path in map(Path, sorted(names)) if path.is_file()}
    if not files:
        raise InputError(f"no file matches {pattern}. Give a pattern, as in 'parts/*.parquet'")
    return list(files.values())


def _first_table(paths: list[Path], dialect: Dialect, target: str | None) -> Table:
    for path in paths:
        with reading(path), suppress(NoRowsError):
            return Table(path, dialect, [target] if target else [])
    raise InputError("none of the files has a row of data")


def _survey(
    client: Client, paths: list[Path], first: Table, columns: list[int], levels: Collection[int]
) -> PooledSurvey:
    # No column is the target yet, so a file without a header must have them all.
    layout = Schema("", [Column("", "y", "number")], first.names, first.has_header)
    task = partial(_findings, layout, columns, levels)
    findings: Findings = scheduling.total(
        client, Findings.plus, scheduling.each(client, task, first.dialect, paths)
    )
    return PooledSurvey(first, findings, layout)


def _findings(
    layout: Schema, columns: list[int], levels: Collection[int], dialect: Dialect, path: Path
) -> Findings:
    with reading(path), suppress(NoRowsError):
        return Findings.of(layout.table(path, dialect), layout, columns, levels)
    return Findings({}, 0, set(), [f"{path}: Skipped, since it has no rows."])


def _family(
    client: Client, paths: list[Path], allowed: list[Schema], options: FitOptions, dialect: Dialect
) -> tuple[Schema, list[trials.Trial]]:
    """One worker draws the sample and tries the families, so that no row has to travel."""
    step = math.ceil(len(paths) / _MOST_SAMPLED_FILES)
    draw = partial(_sample, allowed[0], dialect, paths[step // 2 :: step])
    return client.submit(partial(trials.best, allowed, options, draw), pure=False).result()


def _sample(schema: Schema, dialect: Dialect, paths: list[Path]) -> Sample | None:
    sample = None
    for seed, path in enumerate(paths):
        with reading(path), suppress(NoRowsError):
            sample = sampling.merged(
                sample, sampling.draw(schema, schema.table(path, dialect), seed)
            )
    return sample


def _ledger(client: Client, paths: list[Path], schema: Schema, dialect: Dialect) -> Ledger:
    """The files' fingerprints, so that a resumed fit does not learn them again."""
    ledger = Ledger(len(schema.columns))
    for own in client.gather(scheduling.each(client, partial(_record, schema), dialect, paths)):
        for table in own.tables:
            ledger.append(table)
    return ledger


def _record(schema: Schema, dialect: Dialect, path: Path) -> Ledger:
    record = Recorder(ledger := Ledger())
    for values in _values(schema, dialect, path):
        record(values)
    return ledger


def _batches(schema: Schema, dialect: Dialect, path: Path) -> Iterator[Arguments]:
    return map(schema.arguments, _values(schema, dialect, path))


def _values(schema: Schema, dialect: Dialect, path: Path) -> Iterator[Chunk]:
    with suppress(NoRowsError):
        table = schema.table(path, dialect)
        positions = schema.positions(table)
        for cells in table.chunks():
            yield labelled(schema.read(cells, positions))
