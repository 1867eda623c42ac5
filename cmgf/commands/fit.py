"""`cmgf fit`: a new model of a table, or a saved one that goes on learning."""

from dataclasses import replace
from pathlib import Path

from cmgf.commands import sampling, terminal, trials
from cmgf.commands.cursor import Cursor
from cmgf.commands.files import check_output, load_model, reading
from cmgf.commands.learning import Training
from cmgf.commands.notes import Notes
from cmgf.commands.options import DEFAULTS, FitOptions, choices_of, new_model
from cmgf.commands.overview import Overview, overview
from cmgf.commands.wording import counted
from cmgf.estimators.building import Estimator
from cmgf.tables.choosing import adapt, choose
from cmgf.tables.survey import Survey
from cmgf.tables.table import Dialect, Table
from cmgf.tables.targets import candidates
from refimpl.model.errors import InputError


def fit(
    path: Path,
    dialect: Dialect,
    options: FitOptions,
    output: Path | None,
    checkpoint: Path | None,
    resume: Path | None,
) -> Overview:
    """Learn the table, save the model and describe it. `options` are those that the user gave."""
    if not path.exists() and any(mark in str(path) for mark in "*?["):
        raise InputError(f"no file is named {path}. To fit all that match it, pass --workers N")
    # One command line both starts a checkpointed fit and takes it up again.
    first_run = resume is not None and resume == checkpoint and not resume.exists()
    saved = None if resume is None or first_run else load_model(resume)
    if saved is not None and saved.resumable_ and checkpoint is None and output != resume:
        checkpoint = resume
    check_output(output, path, checkpoint)
    check_output(checkpoint, path)
    with reading(path), terminal.progress() as bar:
        if saved is None:
            model, notes, table, survey = _start(path, dialect, DEFAULTS | options, checkpoint)
        else:
            model = saved
            notes, table, survey = _take_up(saved, path, dialect, options, checkpoint)
        total = survey.rows if table.rereadable else None
        notes.history.expect(survey.rows)
        training = Training(model, notes, table, checkpoint, lambda n, rows: bar(n, rows, total))
        remarks = _learn(training)
    training.keep()
    model = training.model
    if output is not None:
        model.save(output, notes=notes.to_json())
    if training.unlabelled:
        remarks.append(f"Skipped {counted(training.unlabelled, 'row')} with no target.")
    remarks += unsaved(output or checkpoint)
    source = f"Read {counted(notes.cursor.rows, 'row')} ({table.format})."
    remarks = [source, *table.remarks, *survey.remarks, *remarks]
    return overview(model, notes) | {"remarks": remarks}


def _start(
    path: Path, dialect: Dialect, options: FitOptions, checkpoint: Path | None
) -> tuple[Estimator, Notes, Table, Survey]:
    table = Table(path, dialect, [options["target"]] if options.get("target") else [])
    if table.is_svmlight:
        options = FitOptions(target=table.names[0]) | options
    choices = choices_of(table, options)
    _spool_if_useful(table, options, checkpoint)
    schema, survey = choose(table, choices)
    allowed = candidates(schema, survey[table.position(schema.target)], choices)
    schema, tried = trials.best(allowed, options, lambda: sampling.draw(schema, table))
    return new_model(schema, options), Notes(schema, options, trials=tried), table, survey


def _spool_if_useful(table: Table, options: FitOptions, checkpoint: Path | None) -> None:
    """Have a long pipe treated as a file, unless it is to be learnt as it arrives.

    With drift, no row is revisited. With a checkpoint, the pipe may never end.
    """
    if options["drift"] == 0 and checkpoint is None:
        table.make_rereadable()


def unsaved(path: Path | None) -> list[str]:
    """The remark on a model that has no file."""
    return [] if path else ["The model was not saved. Pass -o MODEL to keep it."]


def _take_up(
    model: Estimator, path: Path, dialect: Dialect, options: FitOptions, checkpoint: Path | None
) -> tuple[Notes, Table, Survey]:
    notes = Notes.of(model)
    if not notes.options:
        raise InputError(
            "--resume takes a model from `cmgf fit`, and this one was fitted in Python"
        )
    for name, value in options.items():
        if name != "checkpoint_every" and value != (DEFAULTS | notes.options).get(name):
            raise InputError(
                f"--{name.replace('_', '-')} differs from that of the model being resumed. "
                "Leave it out, or fit again without --resume"
            )
    table = notes.schema.table(path, dialect)
    positions = notes.schema.positions(table)
    _spool_if_useful(table, notes.options, checkpoint)
    schema, survey = adapt(notes.schema, table, positions)
    return replace(notes, schema=schema, options=notes.options | options), table, survey


def _learn(training: Training) -> list[str]:
    """Learn the rows that are new to the model. Returns what the user should know of it."""
    notes, table, remarks = training.notes, training.table, []
    known, values = notes.cursor.resumed(training.values())
    if known:
        remarks.append(f"Resumed after the first {notes.cursor.rows:,}, which were learnt before.")
    elif notes.cursor.rows and not notes.cursor.finished and table.rereadable:
        raise InputError(
            f"the checkpoint stopped after {notes.cursor.rows:,} rows of another table. "
            "Resume it with that table first"
        )
    else:
        notes.cursor = Cursor()
    training.skipped = range(notes.cursor.rows)
    may_reread = notes.options["drift"] == 0 and table.rereadable
    # A sharded fit leaves no history, so its rows show in the model's count alone.
    has_all_rows = notes.cursor.rows == max(
        notes.history.rows, getattr(training.model, "n_rows_", 0)
    )
    # Only rows in a harmless order are checkpointed part way, so a stopped fit's need no look.
    stopped = known and not notes.cursor.finished
    if may_reread and not has_all_rows and not stopped and training.finds_new_rows_ordered():
        training.stream_shuffled(values)
        remarks.append("The new rows were ordered by the target, and so were learnt shuffled.")
    else:
        training.stream(values)
    if not notes.cursor.rows:
        raise InputError("no row has a target")
    unsettled = may_reread and has_all_rows and not notes.cursor.finished
    is_low_rank = not isinstance(training.model.covariance_, str)
    if unsettled and (training.order.matters or not is_low_rank):
        training.keep()
        training.settle()
    notes.cursor.finished = True
    return remarks
