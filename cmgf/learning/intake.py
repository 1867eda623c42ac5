"""The one road from a user's table to rows that a learner can absorb or predict."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from cmgf.features.aligning import aligned
from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table, read_table
from cmgf.features.growing import grown, new_columns
from cmgf.features.reading import Reading
from cmgf.learning.arrivals import Arrivals, Late, LateError, rows_of_new_blocks
from cmgf.learning.compacting import make_compact
from cmgf.learning.drift import check_named_rates
from cmgf.learning.grouped.regrouping import Crowding, regroup
from cmgf.learning.learner import Learner
from cmgf.learning.new_classes import add_classes
from cmgf.learning.options import Options
from cmgf.learning.rejudging import rejudged
from cmgf.learning.rows import dense_parts
from cmgf.learning.validation import RowOptions, checked_rows
from cmgf.limits import MAX_LATE_COLUMNS, MAX_SPARSE_WEIGHTS, MAX_WEIGHTS
from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from cmgf.responses.column import target_column
from cmgf.responses.labels import Label, Labels, distinct
from cmgf.responses.table import is_same_family
from refimpl import InputError, LimitError
from refimpl.model.memory import check_fits
from refimpl.model.rows import Rows

# Dicts of X, y and row options.
Batches = Iterable[Mapping[str, object]]


@dataclass
class Intake:
    """Validates batches, and gives a draft of a learner their new terms, making it if need be.

    `owner` names the model in an error. `options` and `response` are what its parameters now ask.
    """

    owner: str
    options: Options
    response: Response
    draft: Learner | None = None
    is_too_wide: bool = False  # whether the rows are known to outgrow a dense covariance
    grouped: list[int] | None = None  # the columns that they are known to need grouped
    is_closed: bool = False  # whether the rows have been read before, and so bring no new term
    has_read: bool = False  # whether rows are waiting that hold the learner's terms
    reading: Reading = field(default_factory=Reading)  # of a new learner's columns
    late: Late | None = None  # what the rows are known to bring after their first batch

    def __post_init__(self) -> None:
        if self.draft is None:
            return
        if self.draft.count:
            check_unchanged(self.draft, self.options, self.response)
        if self.response.labels and self.draft.state.response.labels:
            self.response = self.draft.state.response

    @property
    def learner(self) -> Learner:
        """The draft, once there has been a batch."""
        assert self.draft
        return self.draft

    @property
    def is_compact(self) -> bool:
        return self.learner.state.encoder.is_compact

    @property
    def form(self) -> tuple[bool, bool, list[int]]:
        """What the coding of rows depends on. Those from before it changed are of no use."""
        encoder = self.learner.state.encoder
        return encoder.is_compact, encoder.groups is not None, encoder.grouped_columns

    def find_classes(self, batches: Batches) -> set[Label]:
        """Take the classes from every batch's y, and return them."""
        found: set[Label] = set()
        for batch in batches:
            found.update(distinct(target_column(batch["y"], self.owner))[0])
            self.response = Classes(Labels.of(found, declared=False))
        return found

    def read(self, batches: Batches, classes: ArrayLike | None) -> Iterator[Rows]:
        """The `pieces` of each batch. A dense learner's come dense."""
        batches = iter(batches)
        for batch in batches:
            given = {name: value for name, value in batch.items() if name not in ("X", "y")}
            table = read_table(batch["X"])
            try:
                for rows in self.pieces(table, batch["y"], classes, given, self.options.drifts):
                    yield from [rows] if self.is_compact else dense_parts(rows)
            except LateError as error:
                raise LateError(self._all_late(error.late, batches, classes)) from None

    def _all_late(self, late: Late, batches: Batches, classes: ArrayLike | None) -> Late:
        """With all that the remaining batches bring, so that one new start is enough."""
        encoder, response = self.learner.state.encoder.with_columns(late.columns), late.response
        reading = encoder.reading
        for batch in batches:
            table = read_table(batch["X"])
            reading = reading.after(table)
            encoder = encoder.with_columns(new_columns(encoder, reading.applied(table)))
            response = response.coded(target_column(batch["y"], self.owner), classes)[0]
        return Late((encoder.names or ())[encoder.first_late :], response)

    def pieces(
        self, table: Table, y: object, classes: ArrayLike | None, given: RowOptions, in_order: bool
    ) -> Iterator[Rows]:
        """The validated batch. The learner gains its new terms, columns and classes.

        Rows that are to be learnt `in_order` are cut where the learner changes, so that the result
        does not depend on the batches. Each piece must be learnt before the next is taken.
        """
        y, before = target_column(y, self.owner), self.late.response if self.late else self.response
        final, codes = before.coded(y, classes)
        new_blocks = rows_of_new_blocks(before, final, codes)
        # Classes that come in order are taken up row by row, unless they were declared.
        is_gradual = in_order and any(new_blocks)
        self.response = before.coded(y[: new_blocks[0]], None)[0] if is_gradual else final
        table = self._judged(table)
        learner, known = self.learner, self.learner.state.encoder
        if learner.state.response.blocks == final.blocks:
            new_blocks = []
        if self.late:
            known = learner.state.encoder = known.with_columns(self.late.columns)
        coming = new_columns(known, table)
        if self.has_read and not in_order and (coming or new_blocks):
            raise LateError(Late((*(known.names or ())[known.first_late :], *coming), final))

        widest = known.with_columns(coming)
        is_sparse, table = table.is_sparse, aligned(widest, table, self.owner)
        rows = checked_rows(final, table.cells, codes, given)
        if self.options.drifts:
            learner.state.clock, gaps = learner.state.clock.advanced(given.get("times"), len(rows))
            rows = replace(rows, gaps=gaps)
        arrivals, start = Arrivals(list(coming.values()), new_blocks), 0
        learner.final_response = final if new_blocks else None
        while in_order and len(table) > 1:
            self._admit(widest, known.width + arrivals.columns_before(start + 1))
            end = arrivals.end_of_piece(learner, table, start)
            if end == len(y):
                break
            self._admit(widest, known.width + arrivals.columns_before(end))
            (first, table), piece = table.cut(end - start), rows[start:end]
            if self.response is not final:
                self.response, own_codes = self.response.coded(y[start:end], classes)
                piece = replace(piece, y=own_codes)
            yield self._coded(first, piece, is_sparse)
            start = end
        self._admit(widest, widest.width)
        self.response, learner.final_response = final, None
        yield self._coded(table, rows[start:] if start else rows, is_sparse)

    def _admit(self, widest: Encoder, width: int) -> None:
        """Give the learner so many of the columns of the `widest` encoder that it will have."""
        state = self.learner.state
        if widest.names and width > state.encoder.width:
            state.encoder = state.encoder.with_columns(widest.names[state.encoder.width : width])

    def _judged(self, table: Table) -> Table:
        """The table as the learner reads it. The first table with any rows starts the learner."""
        is_first = self.draft is None or not (self.draft.count or self.has_read)
        if not (is_first or self.has_read):
            self.draft = rejudged(self.learner, table)
        reading = (self.reading if is_first else self.learner.state.encoder.reading).after(table)
        table = reading.applied(table)
        if is_first:
            width = table.cells.shape[1]
            self.draft = Learner.starting(self.options, self.response, width, table.names)
        state = self.learner.state
        state.encoder = state.encoder.with_reading(reading)
        return table

    def _coded(self, table: Table, rows: Rows, is_sparse: bool) -> Rows:
        """The table's rows with coded cells, once the learner has their terms."""
        learner, width = self.learner, self.learner.state.encoder.width
        if table.cells.shape[1] > width:
            table = replace(table, cells=table.cells[:, :width], names=learner.state.encoder.names)
        encoder = self._grown(table, is_sparse)
        if not encoder.total_size:
            raise InputError("there is nothing to fit: X has no cells, and fit_intercept is False")
        if self.is_closed and encoder is not self.learner.state.encoder:
            raise InputError("it has changed since it was first read")
        check_named_rates(self.options, encoder)
        rows = replace(rows, inputs=encoder.coded(table))
        learner.grow(encoder, rows.inputs)
        if self.response.blocks > learner.state.response.blocks:
            add_classes(learner, self.response, rows.inputs)
        learner.state.response = self.response
        return rows

    def _grown(self, table: Table, is_sparse: bool) -> Encoder:
        """The encoder with the table's terms. Here the learner changes its form, if it is to."""
        state, blocks = self.learner.state, self.response.blocks
        if not self.is_compact:
            width, covariance = state.encoder.width, self.options.covariance
            widens = len(state.encoder.numbers.columns) < width or blocks > state.response.blocks
            is_wide = self.is_too_wide or (
                is_sparse and widens and width * blocks > MAX_SPARSE_WEIGHTS
            )
            has_many_keys = state.encoder.late * math.isqrt(self.options.members) > MAX_LATE_COLUMNS
            if covariance in ("dense", "grouped") or (state.encoder.groups and not has_many_keys):
                return self._correlated_encoder(table)
            if covariance == "auto" and not (is_wide or has_many_keys) and width <= MAX_WEIGHTS:
                with suppress(LimitError):
                    return self._correlated_encoder(table)
            if state.encoder.groups and not has_many_keys:
                return self._correlated_encoder(table)  # which names the limit
            make_compact(self.learner)
        if state.encoder.names is None:
            self._check_compact(state.encoder.has_intercept + state.encoder.width)
        encoder = grown(state.encoder, table)
        self._check_compact(encoder.size)
        return encoder

    def _correlated_encoder(self, table: Table) -> Encoder:
        """The same for a dense or grouped learner."""
        state = self.learner.state
        if self.grouped is not None:
            new = [column for column in self.grouped if column not in state.encoder.grouped_columns]
            if new or not state.encoder.groups:
                regroup(self.learner, new)
        if (columns := Crowding(state, table, self.response.blocks).columns()) is not None:
            regroup(self.learner, columns)
        return dense_encoder(state.encoder, table, self.response.blocks, self.options.members)

    def _check_compact(self, size: int) -> None:
        weights = size * self.response.blocks
        needed = 8 * (4 * size + (8 + 4 * self.options.rank) * weights * self.options.members)
        check_fits(f"a model of {weights:,} weights", needed, "Use fewer columns")


def check_unchanged(learner: Learner, options: Options, response: Response) -> None:
    """Refuse to go on learning under other parameters than those so far."""
    if options != learner.state.options or not is_same_family(learner.state.response, response):
        raise InputError(
            "the parameters have changed since learning began: set them back to go on, "
            "or call fit to start afresh"
        )


def dense_encoder(encoder: Encoder, table: Table, blocks: int, members: int) -> Encoder:
    """The encoder with a table's terms, unless a dense covariance could not hold them."""
    coming = {column: len(levels) for column, levels in table.levels.items()}
    coming = {column: coming[column] for column in coming.keys() - set(encoder.grouped_columns)}
    # Checked once before a million levels are given names.
    check_dense(encoder, blocks, sum(coming.values()) if encoder.names else encoder.width, coming)
    longer = grown(encoder, table)
    check_room(longer, blocks, members)
    return longer


def check_room(encoder: Encoder, blocks: int, members: int) -> None:
    """Refuse a dense or grouped model that is past the limit, or that memory could not hold."""
    check_dense(encoder, blocks)
    if encoder.groups:
        levels = 8 * encoder.groups.size * (6 * encoder.size + 6 * members)
        needed = blocks * (dense_bytes(encoder.size, members) + levels)
        what = f"a grouped model of {encoder.total_size * blocks:,} weights"
    else:
        needed = dense_bytes(encoder.size * blocks, members)
        what = f"a dense covariance of {encoder.size * blocks:,} weights"
    check_fits(what, needed, "Use a diagonal one")


def dense_bytes(weights: int, beliefs: int) -> int:
    """The memory that so many dense beliefs need, with the working copies of a tuning."""
    return 8 * weights**2 * (8 + 3 * beliefs)


def check_dense(
    encoder: Encoder, blocks: int, least: int = 0, coming: Mapping[int, int] | None = None
) -> None:
    """Refuse too many weights for a dense covariance, given the `coming` levels by column."""
    if (size := max(encoder.size, least) * (1 if encoder.groups else blocks)) <= MAX_WEIGHTS:
        return
    counts = {column: len(term.by_name) for column, term in encoder.levels.items()}
    for column, count in (coming or {}).items():
        counts[column] = max(counts.get(column, 0), count)
    cause = ""
    if max(counts.values(), default=0) > 2:
        column = max(counts, key=counts.__getitem__)
        cause = f". Column {encoder.column_name(column)!r} has {counts[column]:,} levels"
    raise LimitError(
        f"the model would have at least {size:,} weights, past the limit of {MAX_WEIGHTS:,} "
        f"for a dense covariance{cause}. Use fewer columns or levels, or a diagonal covariance"
    )


def rows_to_predict(learner: Learner, X: object, owner: str, given: RowOptions) -> Rows:
    """A table's validated rows. Its columns that the learner lacks are ignored."""
    state = learner.state
    table = aligned(state.encoder, read_table(X, state.encoder.names), owner)
    rows = checked_rows(state.response, state.encoder.coded(table), None, given)
    if state.options.drifts:
        return replace(rows, gaps=learner.clock.ahead(given.get("times"), len(rows)))
    return rows
