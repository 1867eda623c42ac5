"""Finds the rows of a table that a model has learnt, and tells them from rows equal by chance."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, entr, gammaln

from cmgf.commands.fingerprints import (
    END,
    ROW_KEYS,
    RUN,
    RUN_KEYS,
    Fingerprint,
    Hashes,
    keys_of,
    ordered_sum,
    run_hashes,
)

# How seldom chance may give a match that is taken as proof: a match of all the rows in any order,
# of those at one end in any order, and of a sketch.
_CHANCE_OF_ALL, _CHANCE_OF_END, _CHANCE_OF_SKETCH = 1e-3, 1e-6, 1e-5
# Tables often grow, so a match at one end, in order, needs only these odds against chance.
_ODDS = 20
# Runs say nothing unless each row leaves this much doubt about the next, in nats.
_LEAST_DOUBT = 0.4
_GLANCE = 10_000  # rows


class Known(NamedTuple):
    """So many `rows` at one end are exactly those of some fingerprints, and not of the `others`."""

    rows: int
    others: list[Fingerprint]


def known_at_end(hashes: Hashes, tables: list[Fingerprint], last: bool = False) -> Known:
    """The first rows, or the `last`, as far as they are those of some `tables` in a row."""
    rest, unused = hashes, list(tables)
    varied = len(_counts(hashes[:_GLANCE])) == len(hashes[:_GLANCE])
    order_tells = not _is_grouped(hashes)

    def is_next(table: Fingerprint) -> bool:
        rows = rest[-table.rows :] if last else rest[: table.rows]
        if len(rows) < table.rows or int(rows.sum()) != table.total:
            return False
        is_all = len(rows) == len(hashes)
        if varied or ((order_tells or is_all) and ordered_sum(rows) == table.ordered):
            return True
        allowed = _CHANCE_OF_ALL if is_all else _CHANCE_OF_END
        return _chance_of_counts(rows) * len(tables) < allowed

    while table := next(filter(is_next, unused), None):
        rest = rest[: -table.rows] if last else rest[table.rows :]
        unused.remove(table)
    count = len(hashes) - len(rest)
    rows = hashes[len(rest) :] if last else hashes[:count]
    is_telling = count * _entropy(rows) > math.log(_ODDS * max(len(tables), 1))
    return Known(count, unused) if varied or is_telling or not len(rest) else Known(0, tables)


def _is_grouped(hashes: Hashes) -> bool:
    """Whether many rows recur and all alike are together. Sorted tables share an order anyway."""
    first = hashes[:_GLANCE]
    distinct = len(_counts(first))
    return distinct < 0.95 * len(first) and distinct == 1 + np.count_nonzero(np.diff(first))


def _counts(hashes: Hashes) -> np.ndarray:
    return np.unique(hashes, return_counts=True)[1]


def _entropy(hashes: Hashes) -> float:
    return float(entr(_counts(hashes) / max(len(hashes), 1)).sum())


def _chance_of_counts(hashes: Hashes) -> float:
    """The chance that as many new rows would hold each of these just as often."""
    orders = gammaln(len(hashes) + 1) - gammaln(_counts(hashes) + 1).sum()
    return math.exp(orders - len(hashes) * _entropy(hashes))


class Remainder:
    """Rows that are not known exactly, of which some may yet have been learnt."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes, self._order_tells = hashes, not _is_grouped(hashes)

    def overlaps(self, table: Fingerprint) -> bool:
        """Whether these share more with the table's rows than chance explains."""
        if not len(self._hashes):
            return False
        share = table.rows / (table.rows + len(self._hashes))
        once_each, chance = _coincidences(table.row_keys, ROW_KEYS, self._rows, share)
        # A short table has too few rows for a proof, so it is enough that most are shared.
        mostly = once_each > max(4, 0.7 * min(table.rows, len(self._hashes)))
        if chance < _CHANCE_OF_SKETCH or (mostly and chance < 1 / _ODDS):
            return True
        if not self._order_tells:
            return False
        if any(map(self._holds_end, table.ends)):
            return True
        if self._runs is None:
            return False
        return _coincidences(table.run_keys, RUN_KEYS, self._runs, share)[1] < _CHANCE_OF_SKETCH

    @cached_property
    def _rows(self) -> Hashes:
        return np.sort(keys_of(self._hashes))

    @cached_property
    def _runs(self) -> Hashes | None:
        """Where single rows recur, as in the log of an A/B test, their order can still tell."""
        first = self._hashes[:_GLANCE]
        if _entropy(run_hashes(first, 2)) - _entropy(first) < _LEAST_DOUBT:
            return None
        return np.sort(keys_of(run_hashes(self._hashes, RUN)))

    @cached_property
    def _ends(self) -> Hashes:
        return run_hashes(self._hashes, END)

    def _holds_end(self, end: int) -> bool:
        """Whether a table's first or last rows are here in order, and nowhere else here."""
        places = np.flatnonzero(self._ends == np.uint64(end))
        if len(places) != 1:
            return False
        return np.isin(self._hashes, self._hashes[places[0] :][:END]).sum() == END


def _coincidences(sketch: list[int], size: int, keys: Hashes, share: float) -> tuple[int, float]:
    """How many of a sketch's keys come once there and once in `keys`, and the chance of so many.

    Take a key that comes twice in all. If the tables are independent, each of the two is in the
    sketched one with the probability `share`, however common the key is. So tables of few distinct
    rows need no special case. `keys` are sorted.
    """
    theirs = np.array(sketch, np.uint64)
    if len(set(sketch)) == size:
        keys = keys[: np.searchsorted(keys, theirs[-1], side="right")]
    found, counts = np.unique(np.append(theirs, keys), return_counts=True)
    twice = found[counts == 2]
    once_each = int((np.isin(twice, theirs) & np.isin(twice, keys)).sum())
    chance = bdtrc(once_each - 1, len(twice), 2 * share * (1 - share)) if once_each else 1
    return once_each, float(chance)
