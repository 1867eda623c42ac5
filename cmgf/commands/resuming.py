"""Which rows of a table are new to a model."""

from collections.abc import Iterator
from typing import NamedTuple

from cmgf.commands.cursor import Cursor
from cmgf.commands.fingerprints import Hashes, Ledger, Recorder
from cmgf.commands.learning import Training, labelled
from cmgf.commands.recognising import Remainder, known_at_end
from cmgf.tables.chunks import Chunk
from refimpl.model.errors import InputError


class NewRows(NamedTuple):
    """The `values` to learn, and the positions of the known rows `before` and `after` them."""

    values: Iterator[Chunk]
    before: range
    after: range


def new_rows(training: Training, all_new: bool) -> NewRows:
    """The rows to learn. The cursor passes over the others as the values are taken."""
    notes, table = training.notes, training.table
    values, stopped = training.values(), notes.cursor.is_stopped
    cursor = Cursor()
    # The cursor needs no second reading, and it is all that the notes of earlier releases have.
    if stopped or not (all_new or (table.rereadable and notes.ledger.tables)):
        cursor, values = _follow_cursor(training, values)
    before, after, count = cursor.rows, 0, None
    if notes.ledger.tables and not all_new:
        hashes = notes.ledger.hashes(training.values() if table.rereadable else _head(training))
        before, after = _known(notes.ledger, hashes, before, table.rereadable, cursor.is_stopped)
        if table.rereadable:
            count = len(hashes) - before - after
    if count == 0 and before and not stopped:
        values = iter(())  # and the cursor stays with the last table that had anything new
    else:
        notes.cursor, values = cursor, _between(values, cursor, before - cursor.rows, count)
    end = before + (count or 0)
    return NewRows(values, range(before), range(end, end + after))


def _follow_cursor(training: Training, values: Iterator[Chunk]) -> tuple[Cursor, Iterator[Chunk]]:
    """The model's cursor and the rows after it if this is its table, or else a new one and all."""
    notes, skipped = training.notes, Ledger()
    is_same, values = notes.cursor.resumed(values, Recorder(skipped))
    if is_same:
        notes.ledger = notes.ledger if notes.ledger.tables else skipped
        return notes.cursor, values
    if notes.cursor.is_stopped and training.table.rereadable:
        raise InputError(
            f"the checkpoint stopped after {notes.cursor.rows:,} rows of another table. "
            "Resume it with that table first"
        )
    return Cursor(), values


def _head(training: Training) -> Iterator[Chunk]:
    schema, table = training.notes.schema, training.table
    return (labelled(schema.read(cells, schema.positions(table))) for cells in table.head)


def _known(
    ledger: Ledger, hashes: Hashes, before: int, is_whole: bool, was_checked: bool
) -> tuple[int, int]:
    """How many rows at the start, `before` or more, and at the end were learnt. No other was."""
    first = known_at_end(hashes, ledger.tables)
    before, after = max(before, first.rows), 0
    # A table that is here in full cannot explain other rows: they repeat within this one.
    others = first.others
    if is_whole:
        after, others = known_at_end(hashes[before:], others, last=True)
    rest = Remainder(hashes[before : len(hashes) - after])
    if not was_checked and any(map(rest.overlaps, others)):
        raise InputError(
            "some of its rows were learnt before, and the new ones cannot be told apart. Give only "
            "the new rows, or fit again without --resume. If every row is new, pass --all-new"
        )
    return before, after


def _between(
    values: Iterator[Chunk], cursor: Cursor, skipped: int, count: int | None
) -> Iterator[Chunk]:
    """`count` rows, or all, after the `skipped` ones. The cursor is moved past the rest."""
    start = 0
    for chunk in values:
        first = max(skipped - start, 0)
        last = len(chunk.rows) if count is None else max(skipped + count - start, 0)
        start += len(chunk.rows)
        cursor.advance(chunk.part(slice(first)))
        if len((new := chunk.part(slice(first, last))).rows):
            yield new
        cursor.advance(chunk.part(slice(last, None)))
