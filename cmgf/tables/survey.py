"""A first pass over a table, which settles how its numbers and dates are written."""

from collections.abc import Collection

import numpy as np

from cmgf.tables import cells as parse
from cmgf.tables.cells import FORMS
from cmgf.tables.table import Table
from cmgf.tables.tally import Tally
from cmgf.tables.tidying import TOTAL
from refimpl.model.errors import InputError


class Survey:
    """Tallies of some columns over all the rows, or over the first ones of a long pipe."""

    def __init__(self, table: Table, columns: list[int], with_levels: Collection[int]) -> None:
        self._given = {"number": table.dialect.decimal, "date": table.dialect.dates}
        self._tallies = {j: Tally(table.names[j], j in with_levels) for j in columns}
        self.remarks: list[str] = []
        self.rows = 0
        for chunk in table.chunks() if table.rereadable else table.head:
            for j, tally in self._tallies.items():
                tally.add(chunk.columns[j], chunk.rows)
            self.rows += len(chunk.rows)
        self._shown = {kind: self._shown_form(kind) for kind in FORMS}
        self._look_for_totals(int(chunk.rows[-1]))

    def __getitem__(self, position: int) -> Tally:
        return self._tallies[position]

    def form(self, position: int, kind: str, before: str | None = None) -> str:
        """The form that was given, or that alone fits the column, or the file, or held `before`."""
        tally, given = self[position], self._given[kind]
        forms = [form for form in tally.forms(kind) if given in (None, form)]
        if not forms:
            form = given or max(FORMS[kind], key=lambda form: tally.misfits[form])
            raise unreadable(tally.name, kind, *tally.misfits[form])
        for likely in (self._shown[kind], before):
            if likely in forms:
                return likely
        if len(forms) == 1 or kind not in tally.ambiguous:
            return forms[0]
        row, text = tally.ambiguous[kind]
        if kind == "number" and "," not in text:
            return "point"
        option = "--decimal point or comma" if kind == "number" else "--dates dmy or mdy"
        raise InputError(
            f"row {row}, column {tally.name!r}: {text!r} can be read in two ways, and no other "
            f"cell tells which. Pass {option}"
        )

    def _shown_form(self, kind: str) -> str | None:
        """The form of all those columns that fit only one."""
        fitting = (tally.forms(kind) for tally in self._tallies.values() if tally.kind == kind)
        shown = {forms[0] for forms in fitting if len(forms) == 1}
        return shown.pop() if len(shown) == 1 else None

    def _look_for_totals(self, last_row: int) -> None:
        """Totals that `tidying` cannot know: without a label that it knows, or amid the rows."""
        sums = []
        for tally in self._tallies.values():
            for form in tally.forms("number")[:1] if tally.kind == "number" else ():
                last, numbers = parse.values(tally.last, form)[0], tally.moments[form]
                if abs(last) > 0 and numbers.nonzero > 5:
                    sums.append(np.isclose(2 * last, numbers.total, rtol=1e-4, atol=0))
            self.remarks += [
                f"Rows with {level} in {tally.name} count as data. Delete them if they are totals."
                for level in tally.levels
                if TOTAL.fullmatch(level) and "total" in level.lower()
            ]
        if 2 * sum(sums) > len(sums):
            raise InputError(f"row {last_row} holds the totals of the rows above it. Delete it")


def unreadable(name: str, kind: str, row: int, text: str) -> InputError:
    """The error for a stray cell among numbers or dates."""
    return InputError(
        f"row {row}, column {name!r}: {text[:60]!r} is not a {kind} like the column's other cells. "
        "Correct or empty the cell, or fit with the column in --categorical or --ignore"
    )
