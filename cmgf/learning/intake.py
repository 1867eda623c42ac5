"""The one road from a user's table to rows that a learner can absorb or predict."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from cmgf.features.aligning import aligned
from cmgf.features.encoder import Encoder
from cmgf.features.frames import Table, read_table
from cmgf.learning.compacting import make_compact
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.learning.rows import dense_parts
from cmgf.learning.validation import RowOptions, checked_rows
from cmgf.limits import MAX_SPARSE_WEIGHTS, MAX_WEIGHTS
from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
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
    has_read: bool = False  # whether rows are waiting that hold the learner's terms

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

    def find_classes(self, batches: Batches) -> set[Label]:
        """Take the classes from every batch's y, and return them."""
        found: set[Label] = set()
        for batch in batches:
            found.update(distinct(self._column(batch["y"]))[0])
            self.response = Classes(Labels.of(found, declared=False))
        return found

    def read(self, batches: Batches, classes: ArrayLike | None) -> Iterator[Rows]:
        """`rows` for each batch. A dense learner's come dense."""
        for batch in batches:
            given = {name: value for name, value in batch.items() if name not in ("X", "y")}
            rows = self.rows(read_table(batch["X"]), batch["y"], classes, given)
            yield from [rows] if self.is_compact else dense_parts(rows)

    def rows(self, table: Table, y: object, classes: ArrayLike | None, given: RowOptions) -> Rows:
        """The validated batch. The learner gains its new terms, and the response its new class."""
        self.response, codes = self.response.coded(self._column(y), classes)
        if self.draft is None or not (self.draft.count or self.has_read):
            width = table.cells.shape[1]
            self.draft = Learner.starting(self.options, self.response, width, table.names)
        state = self.draft.state
        state.response = self.response
        is_sparse, table = table.is_sparse, aligned(state.encoder, table, self.owner)
        encoder = self._grown(table, is_sparse)
        if not encoder.size:
            raise InputError("there is nothing to fit: X has no cells, and fit_intercept is False")
        rows = checked_rows(self.response, encoder.coded(table), codes, given)
        self.draft.grow(encoder, rows.inputs)
        if self.options.drifts:
            state.clock, gaps = state.clock.advanced(given.get("times"), len(rows))
            return replace(rows, gaps=gaps)
        return rows

    def _column(self, y: object) -> np.ndarray:
        if y is None:
            raise InputError(f"{self.owner} requires y to be passed, but the target y is None")
        if isinstance(y, np.ma.MaskedArray):
            y = np.ma.filled(y.astype(object), np.nan)
        if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c":
            return y
        try:
            return column_or_1d(y, warn=True)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _grown(self, table: Table, is_sparse: bool) -> Encoder:
        """The encoder with the table's terms. Here the learner turns compact, if it is to."""
        state, blocks = self.learner.state, self.response.blocks
        if not self.is_compact:
            if self.options.covariance == "dense":
                return dense_encoder(state.encoder, table, blocks, self.options.members)
            width = state.encoder.width
            widens = is_sparse and len(state.encoder.numbers.columns) < width
            is_wide = self.is_too_wide or (widens and width * blocks > MAX_SPARSE_WEIGHTS)
            if self.options.covariance == "auto" and not is_wide:
                with suppress(LimitError):
                    return dense_encoder(state.encoder, table, blocks, self.options.members)
            make_compact(self.learner)
        if state.encoder.names is None:
            self._check_compact(state.encoder.has_intercept + state.encoder.width)
        encoder = state.encoder.grown(table)
        self._check_compact(encoder.size)
        return encoder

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
    # Checked once before a million levels are given names.
    check_dense(encoder, blocks, sum(coming.values()) if encoder.names else encoder.width, coming)
    grown = encoder.grown(table)
    check_dense(grown, blocks)
    size = grown.size * blocks
    needed = dense_bytes(size, members)
    check_fits(f"a dense covariance of {size:,} weights", needed, "Use a diagonal one")
    return grown


def dense_bytes(weights: int, beliefs: int) -> int:
    """The memory that so many dense beliefs need, with the working copies of a tuning."""
    return 8 * weights**2 * (8 + 3 * beliefs)


def check_dense(
    encoder: Encoder, blocks: int, least: int = 0, coming: Mapping[int, int] | None = None
) -> None:
    """Refuse too many weights for a dense covariance, given the `coming` levels by column."""
    if (size := max(encoder.size, least) * blocks) <= MAX_WEIGHTS:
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
