"""Decides from the tallies of a table's columns what a model makes of each."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cmgf.columns import cells as parse
from cmgf.columns.cells import FORMS
from cmgf.columns.column import PERCENT, Column, Source, unreadable
from cmgf.columns.dates import UNSETTLED
from cmgf.columns.tally import MOST_WORDS, Tally
from cmgf.limits import FEW_LEVELS
from refimpl.model.errors import InputError

ID_LIKE, EMPTY = "id-like", "empty"

_ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid|guid)$|^id[ _.-])|[a-z]I[Dd]$")
# What pandas, Arrow, Excel and R call an index that was saved without a name.
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")
_COUNTER_NAME = re.compile(r"(?i)index|idx|level_0|#|no\.?|row[ _.]?(names?|num(ber)?|no)?")
_FEWEST_IDS, _DISTINCT_SHARE = 10, 0.8
_FEW_CODES, _TYPO_SHARE, _FEWEST_REPEATS = 30, 0.005, 3
_ANSWERS = ("no", "n", "y")


def is_id_name(name: str) -> bool:
    """Whether a column of this name, such as `user_id`, holds levels even if they are numbers."""
    return bool(_ID_NAME.search(name))


def may_be_id(name: str) -> bool:
    """Whether the name of a column of whole numbers bears on what is made of it."""
    return is_id_name(name) or bool(_SAVED_INDEX.fullmatch(name) or _COUNTER_NAME.fullmatch(name))


@dataclass
class Judge:
    """`tallies` are of a table's columns, by position. `given` holds any forms that the user named.

    Unless the tallies are of the `whole` table, a level that has not yet recurred may still do so.
    """

    tallies: Mapping[int, Tally]
    source: Source
    given: Mapping[str, str | None] = field(default_factory=dict)
    has_semicolons: bool = False
    whole: bool = True
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._shown = {kind: self._shown_form(kind) for kind in FORMS}

    def __getitem__(self, position: int) -> Tally:
        return self.tallies[position]

    def kind(self, position: int) -> str:
        """A column's kind: "number", "date" or "category"."""
        tally = self[position]
        return "category" if tally.kind == "number" and self._holds_codes(tally) else tally.kind

    def _holds_codes(self, tally: Tally) -> bool:
        """Whether a column that is mostly numbers uses them as names."""
        words = tally.filled - tally.readable["number"]
        if words > 1 and tally.distinct <= _FEW_CODES and tally.distinct < tally.counted / 2:
            return True  # such as 1, 2 and 3+
        if min(words, tally.marks["lettered"]) > max(1, _TYPO_SHARE * tally.filled):
            return True  # such as 279, 280a and 280b
        if not tally.numbers["point"].whole:
            return False
        if tally.marks["padded"] or is_id_name(tally.name):
            return True
        # pandas leaves numbers as text if a mark such as ? is among them, but seldom otherwise.
        is_accident = tally.marks["stray"] and not words
        is_bare = tally.marks["bare"] == tally.readable["number"]
        return self.source.has_types and is_bare and not is_accident

    def why_not(self, position: int, kind: str, name: str | None) -> str | None:
        """The reason to leave out a column of this kind. `name` is None if there is no header."""
        tally = self[position]
        if not tally.filled and not tally.counted:
            return EMPTY
        is_whole = tally.kind == "number" and tally.numbers["point"].whole
        if is_whole and name is not None and _SAVED_INDEX.fullmatch(name):
            return ID_LIKE
        if not self.whole:
            return None
        if kind == "category" or (is_whole and name and _COUNTER_NAME.fullmatch(name)):
            is_distinct = tally.distinct > _DISTINCT_SHARE * tally.counted
            return ID_LIKE if is_distinct and tally.distinct >= _FEWEST_IDS else None
        return ID_LIKE if is_whole and not name and tally.numbers["point"].counts_rows else None

    def form(
        self, position: int, kind: str, before: str | None = None, gaps: Collection[str] = ()
    ) -> str:
        """The form that was given, or alone fits the column, or the table, or held `before`."""
        tally, given = self[position], self.given.get(kind)
        forms = [form for form in tally.forms(kind, gaps) if given in (None, form)]
        if not forms:
            form = given or max(FORMS[kind], key=lambda form: tally.misfits[form])
            if before and (parse.is_truth(text := tally.misfits[form][1]) or text in gaps):
                return before  # and reading it will name any other stray cell
            raise unreadable(tally.name, kind, *tally.misfits[form], self.source)
        for likely in (self._shown[kind], before):
            if likely in forms:
                return likely
        if len(forms) == 1:
            return forms[0]
        if kind not in tally.ambiguous:
            return UNSETTLED if kind == "date" else "point"
        row, text = tally.ambiguous[kind]
        # Semicolons are the mark of the countries where 1.234 is a whole number.
        if kind == "number" and "," not in text and not self.has_semicolons:
            return "point"
        cure = self.source.as_number if kind == "number" else self.source.as_date
        raise InputError(
            f"row {row}, column {tally.name!r}: {text!r} can be read in two ways, and no other "
            f"cell tells which. {cure}"
        )

    def column(self, position: int, role: str, kind: str, exact: bool = False) -> Column:
        """How to read a column. Unless `exact`, a level takes its commonest spelling."""
        tally = self[position]
        if kind == "category":
            spellings = None if exact or tally.overflows else self._spellings(tally)
            return Column(tally.name, role, kind, None, spellings)
        gaps = _recurring_words(tally) if (role, kind) == ("X", "number") else []
        if gaps:
            self.remarks.append(f"In {tally.name}, taken as a missing number: {', '.join(gaps)}.")
        form = self.form(position, kind, gaps=gaps)
        return Column(tally.name, role, kind, form, unit=_unit(tally), gaps=gaps)

    def _spellings(self, tally: Tally) -> dict[str, str] | None:
        alike = defaultdict(list)
        for text in sorted(tally.levels, key=lambda text: (-tally.levels[text], text)):
            alike[parse.level_key(text)].append(text)
        merged = {key: texts for key, texts in alike.items() if len(texts) > 1}
        for key, texts in merged.items():
            # Case alone tells short codes apart, as in the genotypes AA, Aa and aa.
            if len(key) <= 2 and key not in _ANSWERS and len({t.rstrip(".") for t in texts}) > 1:
                raise InputError(
                    f"column {tally.name!r} has both {texts[0]!r} and {texts[1]!r}. Spell them "
                    "alike, or keep them apart with --categorical"
                )
            self.remarks.append(f"In {tally.name}, {' and '.join(texts)} count as one level.")
        # A saved model keeps the spellings, and among many levels one that came once may be an id.
        fewest = 2 if len(alike) > FEW_LEVELS else 1
        common = (
            texts[0]
            for texts in alike.values()
            if sum(map(tally.levels.__getitem__, texts)) >= fewest
        )
        return {key: text for text in common if (key := parse.level_key(text)) != text}

    def _shown_form(self, kind: str) -> str | None:
        """The form of all those columns that fit only one."""
        fitting = (tally.forms(kind) for tally in self.tallies.values() if tally.kind == kind)
        shown = {forms[0] for forms in fitting if len(forms) == 1}
        return shown.pop() if len(shown) == 1 else None


def _recurring_words(tally: Tally) -> list[str]:
    """The few marks, such as "refused" or "<0.5", that a column has in place of some numbers."""
    words = tally.words
    recur = len(words) <= MOST_WORDS and min(words.values(), default=0) >= _FEWEST_REPEATS
    return sorted(words) if recur else []


def _unit(tally: Tally) -> str | None:
    if not tally.marks["percent"]:
        return ""
    nonzero = max(numbers.nonzero for numbers in tally.numbers.values())
    return PERCENT if tally.marks["percent"] >= nonzero else None
