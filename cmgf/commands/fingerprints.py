"""What a model keeps of the rows that it has learnt: enough to know them again, and no cell."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cmgf.commands.cursor import as_numbers
from cmgf.storage.archive import Document
from cmgf.tables.chunks import Chunk

Hashes: TypeAlias = NDArray[np.uint64]

# Every constant here is part of the notes' format.
END, RUN = 8, 32  # consecutive rows, that are hashed together
ROW_KEYS, RUN_KEYS = 128, 48
MOST_TABLES = 64
_LARGE, _LOST_BITS = 2**12, 36
_ODD, _MODULUS = 0x9E3779B97F4A7C15, 2**64
_NO_HASHES = np.zeros(0, np.uint64)


def row_hashes(values: Chunk, columns: int) -> Hashes:
    """A hash of each row's first `columns` values, which is the same in any batch and format."""
    hashes = np.ones(len(values.rows), np.uint64)
    for column in values.columns[:columns]:
        hashes += _rounded_bits(as_numbers(column))
        _mix(hashes)
    return _mix(hashes)


def _rounded_bits(numbers: np.ndarray) -> Hashes:
    """A small number keeps about five digits, since another export may have rounded the rest.

    A large one may be a time or an amount, and all its digits can be what tells two rows apart.
    """
    bits = numbers.view(np.uint64)
    rounded = (bits + np.uint64(1 << _LOST_BITS - 1)) >> _LOST_BITS << _LOST_BITS
    return np.where(abs(numbers) < _LARGE, rounded, bits)


def _mix(hashes: Hashes) -> Hashes:
    hashes ^= hashes >> np.uint64(31)
    hashes *= np.uint64(_ODD)
    return hashes


def run_hashes(hashes: Hashes, length: int) -> Hashes:
    """A hash of every `length` consecutive rows, which is a power of two."""
    for step in 2 ** np.arange(length.bit_length() - 1):
        hashes = hashes[:-step] * np.uint64(pow(_ODD, int(step), _MODULUS)) + hashes[step:]
    return hashes


def ordered_sum(hashes: Hashes) -> int:
    """The polynomial whose coefficients are the hashes, so that it depends on their order."""
    return int(hashes @ np.full(len(hashes), _ODD, np.uint64).cumprod())


def keys_of(hashes: Hashes) -> Hashes:
    """The 32 bits that a sketch keeps, which are too few to single out a row among all possible."""
    return hashes >> np.uint64(32)


def _sketch(size: int, earlier: list[int], keys: Hashes) -> list[int]:
    """The `size` least keys, each as often as it has come, up to three times."""
    if len(set(earlier)) == size:
        keys = keys[keys <= earlier[-1]]
    found, counts = np.unique(np.append(np.array(earlier, np.uint64), keys), return_counts=True)
    return np.repeat(found[:size], counts[:size].clip(max=3)).tolist()


@dataclass
class Fingerprint:
    """Of the rows that one run learnt. None of it depends on how they were cut into batches.

    `total` and `ordered` are sums of the rows' hashes. `ends` are the hashes of the first few rows
    and of the last. The keys are min-hash sketches, of single rows and of runs of rows.
    """

    rows: int = 0
    total: int = 0
    ordered: int = 0
    ends: list[int] = field(default_factory=list)
    row_keys: list[int] = field(default_factory=list)
    run_keys: list[int] = field(default_factory=list)

    def add(self, hashes: Hashes, before: Hashes = _NO_HASHES) -> None:
        """Take in more rows. `before` are the last of the earlier ones, one short of a run."""
        self._add_sums(len(hashes), int(hashes.sum()), ordered_sum(hashes))
        joined = np.append(before, hashes)
        if len(joined) >= END:
            first, last = (int(run_hashes(end, END)[0]) for end in (joined[:END], joined[-END:]))
            self.ends = [*(self.ends[:1] or [first]), last]
        self.row_keys = _sketch(ROW_KEYS, self.row_keys, keys_of(hashes))
        self.run_keys = _sketch(RUN_KEYS, self.run_keys, keys_of(run_hashes(joined, RUN)))

    def absorb(self, later: Self) -> None:
        """Stand for the rows of `later` too."""
        self._add_sums(later.rows, later.total, later.ordered)
        self.ends = (self.ends or later.ends)[:1] + (later.ends or self.ends)[1:]
        self.row_keys = _sketch(ROW_KEYS, self.row_keys, np.array(later.row_keys, np.uint64))
        self.run_keys = _sketch(RUN_KEYS, self.run_keys, np.array(later.run_keys, np.uint64))

    def _add_sums(self, rows: int, total: int, ordered: int) -> None:
        self.ordered = (self.ordered + ordered * pow(_ODD, self.rows, _MODULUS)) % _MODULUS
        self.total = (self.total + total) % _MODULUS
        self.rows += rows


@dataclass
class Ledger:
    """A fingerprint for each run, the oldest first. They are of the schema's first `columns`."""

    columns: int = 0
    tables: list[Fingerprint] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: Document | None) -> Self:
        """The inverse of `to_json`. The notes of earlier releases have no ledger."""
        if saved is None:
            return cls()
        return cls(saved["columns"], [Fingerprint(**table) for table in saved["tables"]])

    def to_json(self) -> Document:
        return {"columns": self.columns, "tables": [*map(vars, self.tables)]}

    def append(self, table: Fingerprint) -> None:
        """Add a fingerprint. If there are then too many, the two oldest become one."""
        self.tables.append(table)
        if len(self.tables) > MOST_TABLES:
            self.tables[0].absorb(self.tables.pop(1))

    def hashes(self, values: Iterable[Chunk]) -> Hashes:
        """The hashes of all these rows."""
        return np.concatenate([_NO_HASHES, *(row_hashes(each, self.columns) for each in values)])


class Recorder:
    """Enters one run's rows in a ledger, as they are learnt."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._table, self._recent = ledger, Fingerprint(), _NO_HASHES

    def __call__(self, values: Chunk) -> None:
        if not len(values.rows):
            return
        self._ledger.columns = self._ledger.columns or len(values.columns)
        if not self._table.rows:
            self._ledger.append(self._table)
        hashes = row_hashes(values, self._ledger.columns)
        self._table.add(hashes, self._recent)
        self._recent = np.append(self._recent, hashes[1 - RUN :])[1 - RUN :]
