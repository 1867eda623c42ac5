"""A first pass over a table, which settles how its numbers and dates are written."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from cmgf.tables import cells as parse
from cmgf.tables import svmlight
from cmgf.tables.cells import FORMS
from cmgf.tables.schema import Column, unreadable
from cmgf.tables.table import Table
from cmgf.tables.tally import Tally
from cmgf.tables.tidying import TOTAL
from refimpl.model.errors import InputError

_ANSWERS = ("no", "n", "y")


class Survey:
    """Tallies of some columns over all the rows, or over the first ones of a long pipe."""

    def __init__(self, table: Table, columns: list[int], with_levels: Collection[int]) -> None:
        self._given = {"number": table.dialect.decimal, "date": table.dialect.dates}
        self._tallies = {j: Tally(table.names[j], j in with_levels) for j in columns}
        self._separator = table.separator
        self.remarks: list[str] = []
        self.rows = self.width = 0  # the width is that of an svmlight file
        for chunk in table.ahead() if table.rereadable else table.head:
            for j, tally in self._tallies.items():
                tally.add(chunk.columns[j], chunk.rows)
            self.rows += len(chunk.rows)
            if table.is_svmlight:
                self.width = svmlight.matrix(chunk.columns[1], self.width).shape[1]
        self._shown = {kind: self._shown_form(kind) for kind in FORMS}
        if not table.is_svmlight:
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
        # Semicolons are the mark of the countries where 1.234 is a whole number.
        if kind == "number" and "," not in text and self._separator != ";":
            return "point"
        option = "--decimal point or comma" if kind == "number" else "--dates dmy or mdy"
        raise InputError(
            f"row {row}, column {tally.name!r}: {text!r} can be read in two ways, and no other "
            f"cell tells which. Pass {option}"
        )

    def column(self, j: int, role: str, kind: str, exact: bool = False) -> Column:
        """How to read a column. Unless `exact`, a level takes its commonest spelling."""
        tally = self[j]
        if kind != "category":
            return Column(tally.name, role, kind, self.form(j, kind))
        if exact:
            return Column(tally.name, role, kind)
        alike = defaultdict(list)
        for text in sorted(tally.levels, key=lambda text: (-tally.levels[text], text)):
            alike[parse.level_key(text)].append(text)
        for key, texts in alike.items():
            if len(texts) == 1:
                continue
            # Case alone tells short codes apart, as in the genotypes AA, Aa and aa.
            if len(key) <= 2 and key not in _ANSWERS and len({t.rstrip(".") for t in texts}) > 1:
                raise InputError(
                    f"column {tally.name!r} has both {texts[0]!r} and {texts[1]!r}. Spell them "
                    "alike, or keep them apart with --categorical"
                )
            self.remarks.append(f"In {tally.name}, {' and '.join(texts)} count as one level.")
        spellings = {key: texts[0] for key, texts in alike.items() if key != texts[0]}
        return Column(tally.name, role, kind, None, spellings)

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
                last, numbers = parse.values(tally.last, form)[0], tally.numbers[form]
                if abs(last) > 0 and numbers.nonzero > 5:
                    sums.append(
                        np.isclose(2 * last, numbers.mean * numbers.count, rtol=1e-4, atol=0)
                    )
            self.remarks += [
                f"Rows with {level} in {tally.name} count as data. Delete them if they are totals."
                for level in tally.levels
                if TOTAL.fullmatch(level) and "total" in level.lower()
            ]
        if 2 * sum(sums) > len(sums):
            raise InputError(f"row {last_row} holds the totals of the rows above it. Delete it")
