"""The survey of a table that is spread over many files, from each file's own tallies."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from cmgf.columns.cells import FORMS
from cmgf.columns.column import FILE, Place
from cmgf.columns.judging import Judge
from cmgf.columns.tally import Cell, Tally
from cmgf.tables.schema import Schema
from cmgf.tables.survey import Survey
from cmgf.tables.table import Table
from refimpl.model.errors import InputError


@dataclass
class Findings:
    """What some files hold. `tallies` go by the columns' positions in the first file of all."""

    tallies: dict[int, Tally]
    rows: int
    separators: set[str | None]
    remarks: list[str]

    @classmethod
    def of(
        cls, table: Table, layout: Schema, columns: list[int], with_levels: Collection[int]
    ) -> Self:
        """One file's findings, without the cells that a survey keeps for its messages."""
        found = layout.positions(table)
        if missing := [layout.names[j] for j in columns if layout.names[j] not in found]:
            raise InputError(f"it lacks the first file's column {missing[0]!r}")
        at = {j: found[layout.names[j]] for j in columns}
        survey = Survey(table, [*at.values()], {at[j] for j in with_levels if j in at})

        def masked(cells: dict[str, Cell]) -> dict[str, Cell]:
            return {
                key: (Place(table.path, row), re.sub("[^,]", "", text)[:1])
                for key, (row, text) in cells.items()
            }

        tallies = {
            j: replace(t, misfits=masked(t.misfits), ambiguous=masked(t.ambiguous))
            for j, t in zip(at, map(survey.__getitem__, at.values()), strict=True)
        }
        remarks = [f"{table.path}: {remark}" for remark in table.remarks] + survey.remarks
        return cls(tallies, survey.rows, {table.separator}, remarks)

    def plus(self, later: Self) -> Self:
        """The findings of both. Those of an empty file have no tallies."""
        if not (self.rows and later.rows):
            tallies = self.tallies or later.tallies
        else:
            tallies = {j: tally.plus(later.tallies[j]) for j, tally in self.tallies.items()}
        remarks = list(dict.fromkeys(self.remarks + later.remarks))
        rows, separators = self.rows + later.rows, self.separators | later.separators
        return type(self)(tallies, rows, separators, remarks)


class PooledSurvey(Survey):
    """A survey that reads nothing, but for a file in which a cell is to be named in an error."""

    def __init__(self, table: Table, findings: Findings, layout: Schema) -> None:
        self._table, self._layout, self.rows = table, layout, findings.rows
        forms, has_semicolons = table.dialect.forms, ";" in findings.separators
        Judge.__init__(self, findings.tallies, FILE, forms, has_semicolons, True, findings.remarks)

    def form(
        self, position: int, kind: str, before: str | None = None, gaps: Collection[str] = ()
    ) -> str:
        try:
            return super().form(position, kind, before, gaps)
        except InputError:
            self._unmask(position, lambda tally: tally.misfits, FORMS[kind])
            self._unmask(position, lambda tally: tally.ambiguous, [kind])
        return super().form(position, kind, before, gaps)

    def _unmask(
        self, position: int, cells: Callable[[Tally], dict[str, Cell]], keys: Collection[str]
    ) -> None:
        pooled = cells(self[position])
        for key in pooled.keys() & keys:
            place = pooled[key][0]
            assert isinstance(place, Place)
            table = self._layout.table(place.path, self._table.dialect)
            j = self._layout.positions(table)[self._layout.names[position]]
            pooled[key] = place, cells(Survey(table, [j], ())[j])[key][1]
