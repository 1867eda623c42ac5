"""Has the columns of frames and events judged, as those of a file are."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.columns import cells as parse
from cmgf.columns.column import FRAME, Column
from cmgf.columns.dates import UNSETTLED
from cmgf.columns.judging import Judge, may_be_id
from cmgf.columns.tally import Tally
from cmgf.features.frames import Table
from cmgf.features.series import Series, Stored

_FIRST_UNNAMED = "0"  # in a frame of a file that has no header


@dataclass
class FrameSurvey:
    """Columns whose type leaves nothing to judge, tallies of the others, and the first names.

    A column that holds nothing is in neither. `texts` are the tallied ones that came as text.
    """

    typed: dict[str, Column] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    names: tuple[str, ...] = ()
    is_settled: bool = False  # whether no later rows can change the judgement

    @classmethod
    def of(cls, tables: Iterable[Table], known: Container[str] = ()) -> Self:
        """Of the columns that are not `known`. No more tables are read than can matter."""
        survey, done = cls(), 0
        for table in tables:
            if table.reading:  # as a command's tables have, which were judged in their file
                return cls(is_settled=True)
            survey.names = survey.names or table.names or ()
            for j, name in enumerate(table.names or ()):
                if name not in known and name not in survey.typed:
                    survey._add(name, table.series(j), done)
            done += len(table)
            if done and len(survey.typed) == len(survey.names):
                return replace(survey, is_settled=True)
        return survey

    def _add(self, name: str, series: Series, done: int) -> None:
        """Take in a column's cells, which come after so many rows."""
        if holds_nothing(series):
            return
        if name not in self.tallies and (column := _by_type(name, series)):
            self.typed[name] = column
            return
        tally = self.tallies.setdefault(name, Tally(name, may_be_id(name)))
        if series.levels is None:
            tally.add(pa.array(series.cells), done + np.arange(len(series.cells)))
            return
        self.texts.add(name)
        counts = np.bincount(series.codes + 1, minlength=len(series.levels) + 1)[1:]
        tally.add_distinct(tidied_texts(series.levels), counts, done + series.first_rows)
        tally.marks["stray"] += sum(level.isspace() for level in series.levels)

    def plus(self, later: Self) -> Self:
        """The survey of the rows of both."""
        tallies = later.tallies | self.tallies
        for name in self.tallies.keys() & later.tallies.keys():
            tallies[name] = self.tallies[name].plus(later.tallies[name])
        typed, names = later.typed | self.typed, self.names or later.names
        return type(self)(typed, tallies, self.texts | later.texts, names)

    def judged(self, whole: bool) -> tuple[dict[str, Column], dict[str, str]]:
        """How to read the columns, and why any is left out. If `whole`, no more rows will come."""
        judge = Judge(dict(enumerate(self.tallies.values())), FRAME, whole=whole)
        columns, left_out = dict(self.typed), {}
        for j, name in enumerate(self.tallies):
            kind = judge.kind(j)
            if reason := judge.why_not(j, kind, None if name == _FIRST_UNNAMED else name):
                left_out[name] = reason
            else:
                column = judge.column(j, "X", kind, exact=True)
                columns[name] = replace(column, is_text=name in self.texts)
        return columns, left_out


def holds_nothing(series: Series) -> bool:
    """Whether every cell is missing, or is a text that would stand for that among numbers."""
    if series.levels is None:
        return bool(np.isnan(series.cells[:1]).all() and np.isnan(series.cells).all())
    is_declared = series.stored is Stored.CATEGORIES
    return not is_declared and all(level.strip() in parse.GAPS for level in series.levels)


def tidied_texts(levels: list[str]) -> pa.Array:
    """Texts without their padding, as a file's cells are."""
    return pc.utf8_trim_whitespace(pa.array(levels, pa.string()))


def _by_type(name: str, series: Series) -> Column | None:
    """The column, if its type leaves nothing to judge."""
    if series.stored is Stored.CATEGORIES:
        return Column(name, "X", "category")
    if series.stored is Stored.DATES:
        return Column(name, "X", "date", UNSETTLED, unit="")
    if series.levels is None and not (may_be_id(name) or name == _FIRST_UNNAMED):
        return Column(name, "X", "number", "point", unit="")
    return None
