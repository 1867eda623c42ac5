"""`cmgf fit`: a new model of a table, or a saved one that goes on learning."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import cmgf
from cmgf.commands import terminal
from cmgf.commands.cursor import Cursor
from cmgf.commands.files import check_output, reading
from cmgf.commands.learning import Learner
from cmgf.commands.notes import Notes
from cmgf.commands.overview import overview
from cmgf.commands.wording import counted
from cmgf.tables.choosing import Choices, adapt, choose
from cmgf.tables.survey import Survey
from cmgf.tables.table import Dialect, Table
from refimpl.model.errors import InputError

_DEFAULTS = {"drift": 0.0, "prior_variance": "auto", "checkpoint_every": 100_000}


def fit(
    path: Path,
    dialect: Dialect,
    options: dict[str, Any],
    output: Path | None,
    checkpoint: Path | None,
    resume: Path | None,
) -> dict[str, Any]:
    """Learn the table, save the model and describe it. `options` are those that the user gave."""
    # One command line both starts a checkpointed fit and takes it up again.
    first_run = resume is not None and resume == checkpoint and not resume.exists()
    saved = None if resume is None or first_run else cmgf.load(resume)
    if saved is not None and saved.resumable_ and checkpoint is None and output != resume:
        checkpoint = resume
    check_output(output, path, checkpoint)
    check_output(checkpoint, path)
    with reading(path), terminal.progress() as bar:
        if saved is None:
            model, notes, table, survey = _start(path, dialect, _DEFAULTS | options)
        else:
            model, (notes, table, survey) = saved, _take_up(saved, path, dialect, options)
        total = survey.rows if table.rereadable else None
        notes.history.expect(survey.rows)
        learner = Learner(model, notes, table, checkpoint, lambda n, rows: bar(n, rows, total))
        remarks = _learn(learner)
    learner.keep()
    if output is not None:
        model.save(output, notes=notes.to_json())
    if learner.unlabelled:
        remarks.append(f"Skipped {counted(learner.unlabelled, 'row')} with no target.")
    header = "" if table.has_header else ", no header"
    source = f"Read {counted(notes.cursor.rows, 'row')} ({table.format}{header})."
    remarks = [source, *table.remarks, *survey.remarks, *remarks]
    return overview(model, notes) | {"remarks": remarks}


def _start(
    path: Path, dialect: Dialect, options: dict[str, Any]
) -> tuple[Any, Notes, Table, Survey]:
    choices = Choices(**{field.name: options.get(field.name) for field in fields(Choices)})
    table = Table(path, dialect, [choices.target] if choices.target else [])
    if choices.target is None:
        raise InputError(f"name the column to predict with --target: {', '.join(table.names[:30])}")
    if choices.time and options["drift"] == 0:
        raise InputError("--time sets the pace of the drift, so it needs --drift auto or a number")
    schema, survey = choose(table, choices)
    settings = {"drift": options["drift"], "prior_variance": options["prior_variance"]}
    if schema.classes is None:
        model = cmgf.OnlineRegressor(family=schema.family, **settings)
    else:
        model = cmgf.OnlineClassifier(**settings)
    return model, Notes(schema, options), table, survey


def _take_up(
    model: Any, path: Path, dialect: Dialect, options: dict[str, Any]
) -> tuple[Notes, Table, Survey]:
    notes = Notes.of(model)
    if not notes.options:
        raise InputError(
            "--resume takes a model from `cmgf fit`, and this one was fitted in Python"
        )
    for name, value in options.items():
        if name != "checkpoint_every" and value != notes.options.get(name):
            raise InputError(
                f"--{name.replace('_', '-')} differs from that of the model being resumed. "
                "Leave it out, or fit again without --resume"
            )
    table = Table(path, dialect, notes.schema.names)
    schema, survey = adapt(notes.schema, table, notes.schema.positions(table))
    return replace(notes, schema=schema, options=notes.options | options), table, survey


def _learn(learner: Learner) -> list[str]:
    """Learn the rows that are new to the model. Returns what the user should know of it."""
    notes, table, remarks = learner.notes, learner.table, []
    known, values = notes.cursor.resumed(learner.values())
    if known:
        remarks.append(f"Resumed after the first {notes.cursor.rows:,}, which were learnt before.")
    elif notes.cursor.rows and not notes.cursor.finished and table.rereadable:
        raise InputError(
            f"the checkpoint stopped after {notes.cursor.rows:,} rows of another table. "
            "Resume it with that table first"
        )
    else:
        notes.cursor = Cursor()
    learner.stream(values)
    if not notes.cursor.rows:
        raise InputError("no row has a target")
    if not notes.cursor.finished:
        notes.passes = 0
        has_all_rows = table.rereadable and notes.cursor.rows == notes.history.rows
        if notes.options["drift"] == 0 and has_all_rows:
            learner.keep()
            learner.settle()
    notes.cursor.finished = True
    return remarks
