"""`cmgf fit`: a new model of a table, or a saved one that goes on learning."""

from dataclasses import replace
from pathlib import Path

from cmgf.commands import sampling, terminal, trials
from cmgf.commands.files import check_model_output, file_kind, load_model, reading, sole_writer
from cmgf.commands.fingerprints import Recorder
from cmgf.commands.learning import Training
from cmgf.commands.notes import KnownLevels, Notes
from cmgf.commands.options import DEFAULTS, FitOptions, choices_of, new_model
from cmgf.commands.overview import Overview, overview, totals
from cmgf.commands.resuming import new_rows
from cmgf.commands.wording import counted
from cmgf.estimators.building import Estimator
from cmgf.kernel.compiling import building
from cmgf.learning.dropping import seen_once
from cmgf.responses.classes import Classes
from cmgf.tables.adapting import for_learning
from cmgf.tables.choosing import choose
from cmgf.tables.delimited import BLOCK_CHARACTERS
from cmgf.tables.schema import Schema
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
    all_new: bool = False,
) -> Overview:
    """Learn the table, save the model and describe it. `options` are those that the user gave."""
    if not path.exists() and any(mark in str(path) for mark in "*?["):
        raise InputError(f"no file is named {path}. To fit all that match it, pass --workers N")
    if all_new and resume is None:
        raise InputError("--all-new is about the rows of a resumed fit, so it needs --resume")
    # One command line both starts a checkpointed fit and takes it up again.
    may_start = resume == checkpoint
    if resume and checkpoint is None and output != resume and file_kind(resume) == "checkpoint":
        checkpoint = resume
    check_model_output(output, path, checkpoint)
    check_model_output(checkpoint, path)
    # The model is read under the lock, so that no other run's rows are written over.
    with sole_writer(resume and output), sole_writer(checkpoint):
        is_first = resume is None or (may_start and not resume.exists())
        saved = load_model(resume) if resume and not is_first else None
        return _fit(path, dialect, options, output, checkpoint, saved, all_new)


def _fit(
    path: Path,
    dialect: Dialect,
    options: FitOptions,
    output: Path | None,
    checkpoint: Path | None,
    saved: Estimator | None,
    all_new: bool,
) -> Overview:
    with reading(path), terminal.progress() as bar:
        if saved is None:
            model, notes, table, survey = _start(path, dialect, DEFAULTS | options, checkpoint)
        else:
            model = saved
            notes, table, survey = _take_up(saved, path, dialect, options, checkpoint)
        total = survey.rows if table.rereadable else None
        notes.history.expect(survey.rows)
        earlier = totals(notes)
        training = Training(model, notes, table, checkpoint, lambda n, rows: bar(n, rows, total))
        known, remarks = _learn(training, all_new)
    training.keep()
    model = training.model
    view, now = overview(model, notes), totals(notes)
    notes.history.follow_only(view["weights"])
    if output is not None:
        model.save(output, notes=notes.to_json())
        if rare := len(seen_once([model._state])):
            remarks.append(f"Not saved, since each came only once: {counted(rare, 'level')}.")
    if training.unlabelled:
        remarks.append(f"Skipped {counted(training.unlabelled, 'row')} with no target.")
    rows, weight = now.rows - earlier.rows, now.weight - earlier.weight
    first = notes.schema if saved is None else Notes.of(saved).schema
    added, grown = _growth(first, notes.schema, table)
    remarks += grown
    if saved is not None:
        loss = (now.loss - earlier.loss) / weight if weight else None
        view["this_run"] = {"rows": rows, "log_loss": loss, "new_columns": added}
        if not rows:
            remarks.append("No row was new. If they only look the same, pass --all-new.")
    remarks += unsaved(output or checkpoint)
    source = f"Read {counted(known + rows, 'row')} ({table.format})."
    view["remarks"] = [source, *table.remarks, *survey.remarks, *remarks]
    return view


def _start(
    path: Path, dialect: Dialect, options: FitOptions, checkpoint: Path | None
) -> tuple[Estimator, Notes, Table, Survey]:
    if path.is_file() and path.stat().st_size > BLOCK_CHARACTERS:
        building("sort_cells")  # parsing a long file leaves time to load the kernel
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
    table = notes.schema.table(path, dialect, KnownLevels(model))
    _spool_if_useful(table, notes.options, checkpoint)
    old, first_options = notes.schema, notes.options
    takes_columns, takes_classes = "columns" not in first_options, "classes" not in first_options
    schema, survey = for_learning(old, table, takes_columns, takes_classes)
    if schema.classes != old.classes:
        _reopen_classes(model)
        notes.history.add_classes(old.classes or [], schema.classes or [])
    return replace(notes, schema=schema, options=notes.options | options), table, survey


def _reopen_classes(model: Estimator) -> None:
    """The command declares its classes to the model, which would then take no others."""
    state = model._state
    assert state.response.labels
    state.response = Classes(replace(state.response.labels, declared=False))


def _growth(old: Schema, new: Schema, table: Table) -> tuple[list[str], list[str]]:
    """The columns that a run has added, and remarks on all that was new to the model."""
    added = new.late[len(old.late) :]
    known = set(new.positions(table).values())
    unused = [name for j, name in enumerate(table.names) if j not in known]
    classes = [str(label) for label in new.classes or () if label not in (old.classes or ())]
    lists = {
        "New columns, which start at their prior": added,
        "New classes, which start at their prior": classes,
        "New columns that are not used": unused,
    }
    return added, [f"{what}: {', '.join(names)}." for what, names in lists.items() if names]


def _learn(training: Training, all_new: bool) -> tuple[int, list[str]]:
    """Learn the rows that are new. Returns how many were not, and what the user should know."""
    notes, table, stopped = training.notes, training.table, training.notes.cursor.is_stopped
    values, known_first, known_last = new_rows(training, all_new)
    before, after = len(known_first), len(known_last)
    training.seen = Recorder(notes.ledger)
    remarks = [f"Resumed after the first {before:,}, which were learnt before."] if before else []
    if after:
        remarks.append(f"Skipped the last {after:,}, which were learnt before.")
    may_reread = notes.options["drift"] == 0 and table.rereadable
    # A sharded fit leaves no history, so its rows show in the model's count alone.
    has_all_rows = before + after == max(notes.history.rows, getattr(training.model, "n_rows_", 0))
    # Only rows in a harmless order are checkpointed part way, so a stopped fit's need no look.
    may_shuffle = may_reread and not (has_all_rows or stopped or (before and after))
    training.skipped = known_first or known_last
    if may_shuffle and training.finds_new_rows_ordered():
        training.stream_shuffled(values)
        remarks.append("The new rows were ordered by the target, and so were learnt shuffled.")
    else:
        training.stream(values)
    if not (before or notes.cursor.rows):
        raise InputError("no row has a target")
    unsettled = may_reread and has_all_rows and not notes.cursor.finished
    is_low_rank = not isinstance(training.model.covariance_, str)
    if unsettled and (training.order.matters or not is_low_rank):
        training.keep()
        training.settle()
    notes.cursor.finished = True
    return before + after, remarks
