"""How a model reads each of its columns, which is settled when the column first holds a value."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from cmgf.columns.cells import name_key
from cmgf.columns.column import FRAME, PERCENT, Column
from cmgf.columns.judging import is_id_name
from cmgf.features.frames import Table
from cmgf.features.record import Cached
from cmgf.features.series import Series, Stored
from cmgf.features.surveying import FrameSurvey, holds_nothing, tidied_texts
from cmgf.limits import ColumnWarning
from refimpl import InputError


@dataclass(frozen=True, eq=False)
class Reading(Cached):
    """`left_out` says why some columns are unused. `first_names` are those of the first table.

    A column that has only been missing has no entry in `columns`.
    """

    columns: dict[str, Column] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    first_names: tuple[str, ...] = ()

    @classmethod
    def of_whole(cls, survey: FrameSurvey) -> Self:
        """The reading of all the rows that a model is to be fitted on."""
        reading = cls(*survey.judged(whole=True), survey.names)
        if reading.left_out and not reading.columns:
            name, reason = next(iter(reading.left_out.items()))
            raise InputError(
                f"no column is left to learn from: {name!r} is {reason}. "
                f"To use it, {FRAME.as_levels}"
            )
        if reading.left_out:
            warnings.warn(
                f"left out as id-like: {', '.join(map(repr, reading.left_out))}. To use a column, "
                "give it a categorical dtype, or a name of its own if it is a quantity",
                ColumnWarning,
                stacklevel=5,
            )
        return reading

    @classmethod
    def of_kinds(cls, kinds: Mapping[str, str | None]) -> Self:
        """The reading of a model that knows only whether each column is a number or a category."""
        forms = {"number": "point", "category": None}
        columns = {
            name: Column(name, "X", kind, forms[kind]) for name, kind in kinds.items() if kind
        }
        return cls(columns, {}, tuple(kinds))

    def to_json(self) -> dict[str, object]:
        # Model files keep names in lists, since a dict there with the key "array" is an array.
        columns = [
            asdict(column) | {"spellings": column.spellings and list(column.spellings.items())}
            for column in self.columns.values()
        ]
        left_out = list(self.left_out.items())
        return {"columns": columns, "left_out": left_out, "first_names": self.first_names}

    @classmethod
    def from_json(cls, saved: Mapping[str, list] | None) -> Self:
        """The inverse of `to_json`."""
        if saved is None:
            return cls()
        columns = {}
        for each in saved["columns"]:
            spellings = each["spellings"] and dict(each["spellings"])
            columns[each["name"]] = Column(**each | {"spellings": spellings})
        return cls(columns, dict(saved["left_out"]), tuple(saved["first_names"]))

    def after(self, table: Table) -> "Reading":
        """The reading once it has judged any of a table's columns that are new to it."""
        if table.reading or table.names is None:
            return table.reading or self
        if self._settled.issuperset(table.names):
            return self
        columns, left_out = FrameSurvey.of([table], self._settled).judged(whole=False)
        if self.first_names and not (columns or left_out):
            return self
        return Reading(
            self.columns | columns, self.left_out | left_out, self.first_names or table.names
        )

    def all_names(self, used: tuple[str, ...]) -> tuple[str, ...]:
        """The columns that a model has been given, of which these are the ones that it uses."""
        return tuple(dict.fromkeys([*self.first_names, *used])) if self.left_out else used

    @cached_property
    def _settled(self) -> frozenset[str]:
        return frozenset(self.columns) | frozenset(self.left_out)

    def applied(self, table: Table) -> Table:
        """The table without the columns that are left out, and with each other one of its kind."""
        if table.reading or table.is_sparse:
            return table
        if table.names is None:
            return self._without_left_out(table)
        absent = self._absent(table)
        given = {name: table.series(j) for j, name in enumerate(table.names)}
        kept = {name: self._read(name, given[name]) for name in given if name not in self.left_out}
        is_changed = any(kept.get(name) is not series for name, series in given.items())
        if is_changed or absent:
            empty = dict.fromkeys(absent, Series(np.full(len(table), np.nan)))
            table = Table.of(kept | empty, len(table))
        return replace(table, reading=self)

    def _without_left_out(self, table: Table) -> Table:
        """An array may have all the columns of the frame that the model began with."""
        if not self.left_out or table.cells.shape[1] != len(self.first_names):
            return table
        return replace(
            table, cells=table.cells[:, [n not in self.left_out for n in self.first_names]]
        )

    def _absent(self, table: Table) -> list[str]:
        """The first columns that no dict of a table has. A misspelt key is refused."""
        if table.other_keys is None or table.names is None:
            return []
        at = {name: j for j, name in enumerate(table.names)}
        for key in (*table.names, *table.other_keys):
            name = self._first_by_key.get(name_key(key), key)
            if key in self.first_names or name == key:
                continue
            if name not in at or np.isnan(table.cells[:, at[name]]).any():
                raise InputError(f"the key {key!r} is new to the model, which has {name!r}")
        # A model whose keys have grown expects rows that have none of them.
        if table.other_keys and not table.names and self.columns.keys() <= set(self.first_names):
            known = ", ".join(map(repr, self.first_names[:10]))
            raise InputError(
                f"the model knows no key of this row, such as {min(table.other_keys)!r}. "
                f"It has {known}"
            )
        return [name for name in self.first_names if name not in at and name not in self.left_out]

    @cached_property
    def _first_by_key(self) -> dict[str, str]:
        return {name_key(name): name for name in self.first_names if name not in self.left_out}

    def _read(self, name: str, series: Series) -> Series:
        """One column of a table. `series` itself, if it needs no change."""
        column = self.columns.get(name)
        if column is None:
            is_blank = series.levels is not None and holds_nothing(series)
            return Series(np.full(len(series.cells), np.nan)) if is_blank else series
        if series.levels is None:
            _check_type(column, series)
            # Numbers in a column of text are left for `kinds`, which knows that column's levels.
            is_coded = column.kind == "category" and is_id_name(name) and not holds_nothing(series)
            return series.as_levels() if is_coded else series
        if column.form is None and column.spellings is None:
            return series
        codes = series.codes
        values = column.read(tidied_texts(series.levels), series.first_rows, FRAME)
        return Series.of_values(values.take(pa.array(codes, mask=codes < 0)))


def _check_type(column: Column, series: Series) -> None:
    """Refuse numbers or dates in a column of the model that would take them for something else."""
    are_dates = series.stored is Stored.DATES
    if are_dates:
        # A model from a file of the first version does not know which of its numbers are dates.
        fits = column.kind == "date" or (column.kind == "number" and column.unit is None)
    else:
        fits = column.kind != "date" and column.unit != PERCENT
    if fits or not (abs(series.cells) > 0).any():
        return
    held = {"date": "dates", "category": "levels", "number": "numbers"}[column.kind]
    if column.unit == PERCENT:
        held = "percentages, written as '30%'"
    raise InputError(
        f"column {column.name!r} has held {held}, but here it holds "
        f"{'dates' if are_dates else 'plain numbers'}: give it as it was learnt"
    )
