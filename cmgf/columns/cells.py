"""What a cell's text means: nothing, a number, a date or a level."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.arrays import Flags
from cmgf.columns.dates import days, durations

# Each kind of value has two forms, which read some text differently: 1,234 and 01/02/2024.
FORMS = {"number": ("point", "comma"), "date": ("dmy", "mdy")}

_BLANKS = ("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NaT", "NULL", r"\N")
_SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
# These can name a level, but among numbers and dates they mark a gap.
_GAPS = (
    *_BLANKS,
    *_SHEET_ERRORS,
    "None",
    "nil",
    "missing",
    "n.a.",
    "-",
    "--",
    ".",
    "\u2013",
    "\u2014",
)
BLANKS, GAPS = (
    frozenset(case(word) for word in words for case in (str, str.lower, str.upper, str.title))
    for words in (_BLANKS, _GAPS)
)
_BLANK_ARRAY, _GAP_ARRAY = pa.array(sorted(BLANKS)), pa.array(sorted(GAPS))
# The gaps that pandas does not know, which make it take a column of numbers for text.
_STRAY_ARRAY = pa.array(["?", "-", "--", ".", "\u2013", "\u2014", r"\N", "n.a.", "missing"])
TRUTHS = (("false", "False", "FALSE"), ("true", "True", "TRUE"))

# Terminal colours, the padding of fixed-width exports, and spaces without width.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]")

_DIGITS = r"^[-+]?(({0})({1}\d*)?|{1}\d+)([eE][-+]?\d+)?$"
_GROUPED = r"\d+|[1-9]\d{{0,2}}({0}\d{{3}})+|[1-9]\d?({0}\d\d)+{0}\d{{3}}"
_NUMBER = {
    "point": _DIGITS.format(_GROUPED.format("[, ']"), r"\."),
    "comma": _DIGITS.format(_GROUPED.format("[. ']"), ","),
}
_DECORATIONS = (
    (r"\s*[$€£¥₹%]\s*", ""),
    ("\u2212", "-"),
    ("\u2019", "'"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
)


def name_key(name: str) -> str:
    """What stays of a column's name whatever its letter case and word separators."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def spelling(text: str) -> str:
    """A level without its padding. 3 and 3.0 are one level, as in Parquet and CSV of one table."""
    text = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def level_key(text: str) -> str:
    """What `Yes`, `YES` and `yes.` have in common."""
    return (text.removesuffix(".") or text).casefold()


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as text. Whole numbers are written out, however long they are."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = cells.cast(pa.int64())
    return cells.cast(pa.string())


def flags(mask: pa.Array) -> Flags:
    """Arrow's booleans as NumPy's, with a null as false."""
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def are_blanks(texts: pa.Array) -> Flags:
    """Whether each text names no level."""
    return flags(pc.or_(pc.is_in(texts, _BLANK_ARRAY), texts.is_null()))


def are_strays(texts: pa.Array) -> Flags:
    """Whether each text is a gap that only a person would know for one."""
    return flags(pc.is_in(texts, _STRAY_ARRAY))


def is_truth(text: str) -> bool:
    """Whether a text is true or false, as some program spells them."""
    return any(text in spellings for spellings in TRUTHS)


def truths(cells: pa.Array) -> np.ndarray:
    """1 for each cell that says true, 0 for false, and NaN for any other."""
    found = pc.index_in(pc.utf8_lower(as_text(cells)), pa.array(["false", "true"]))
    return found.cast(pa.float64()).to_numpy(zero_copy_only=False)


def without_gaps(cells: pa.Array, others: Sequence[str] = ()) -> pa.Array:
    """The cells, with a null for each that stands for a missing number or date, as `others` do."""
    if cells.type == pa.string():
        gaps = pc.is_in(cells, pa.array([*GAPS, *others]) if others else _GAP_ARRAY)
    else:
        gaps = cells.is_null(nan_is_null=True)
    return pc.if_else(gaps, None, cells) if gaps.true_count else cells


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells' values if all are numbers as programs write them, which is the quick case."""
    with suppress(pa.ArrowInvalid):
        cells[:32].cast(pa.float64(), safe=False)  # a cast is slow to fail on many cells
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def numbers_and_gaps(cells: pa.Array) -> np.ndarray | None:
    """The cells' values, with NaN for a gap, if every other cell is a plain finite number."""
    if pa.types.is_temporal(cells.type):
        return None
    # Looking for gaps costs more than reading the numbers, so it waits until that fails.
    if (numbers := plain_numbers(cells)) is not None and np.isfinite(numbers).all():
        return numbers
    cells = without_gaps(cells)
    if (numbers := plain_numbers(cells)) is None:
        return None
    return numbers if np.isfinite(numbers).sum() + cells.null_count == len(cells) else None


def with_nulls(numbers: np.ndarray) -> pa.Array:
    """Floats, with a null for each NaN."""
    is_missing = np.isnan(numbers)
    return pa.array(numbers, mask=is_missing if is_missing.any() else None)


def values(cells: pa.Array, form: str) -> np.ndarray:
    """Numbers, or dates as days since 1970. NaN where a cell is null or not in this form."""
    if form not in FORMS["number"]:
        return days(cells, form)
    if pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    numbers = plain_numbers(cells) if form == "point" or cells.type != pa.string() else None
    if numbers is None:
        numbers = np.fmin(_written_numbers(cells, form), durations(cells))
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _written_numbers(cells: pa.Array, form: str) -> np.ndarray:
    percent = flags(pc.ends_with(cells, "%"))
    cells = pc.if_else(pc.match_substring_regex(cells, r"[A-DF-Za-df-z]|^\PN*$"), None, cells)
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if pc.match_substring_regex(cells, r"[^-\d.,]|-$").true_count:
        cells = pc.utf8_normalize(cells, "NFKC")
        for pattern, replacement in _DECORATIONS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER[form]), cells, None)
    for grouping in " '" + ("," if form == "point" else "."):
        cells = pc.replace_substring(cells, grouping, "")
    numbers = pc.replace_substring(cells, ",", ".").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False) / np.where(percent, 100, 1)
