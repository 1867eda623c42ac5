"""What a cell's text means: nothing, a number, a date or a level."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.tables.database import connection

# Each kind of value has two forms, which read some text differently: 1,234 and 01/02/2024.
FORMS = {"number": ("point", "comma"), "date": ("dmy", "mdy")}

_BLANKS = ("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NaT", "NULL", r"\N")
# These can name a level, but among numbers and dates they mark a gap.
_GAPS = (*_BLANKS, "None", "nil", "missing", "n.a.", "-", "--", ".", "\u2013", "\u2014")
BLANKS, GAPS = (
    frozenset(case(word) for word in words for case in (str, str.lower, str.upper, str.title))
    for words in (_BLANKS, _GAPS)
)
_GAP_ARRAY = pa.array(sorted(GAPS))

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

_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9} \d{1,2},? \d{4})($|[T ,])"
_NAMED_MONTHS = ("%d {} %Y", "%d-{}-%y", "%d-{}-%Y", "{} %d, %Y", "{} %d %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DAYS = r"""
    SELECT epoch(CASE WHEN regexp_matches(cell, '^\d{4}')
        THEN try_cast(regexp_replace(cell, '^(\d+)[./](\d+)[./]', '\1-\2-') AS TIMESTAMPTZ)
        ELSE try_strptime(cell, $formats)::TIMESTAMPTZ END) / 86400 AS days
    FROM cells
"""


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
    """Cells of any type as text."""
    return cells.cast(pa.string())


def without_gaps(cells: pa.Array) -> pa.Array:
    """The cells, with a null for each that stands for a missing number or date."""
    gaps = (
        pc.is_in(cells, _GAP_ARRAY)
        if cells.type == pa.string()
        else cells.is_null(nan_is_null=True)
    )
    return pc.if_else(gaps, None, cells) if gaps.true_count else cells


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells' values if all are numbers as programs write them, which is the quick case."""
    with suppress(pa.ArrowInvalid):
        cells[:32].cast(pa.float64(), safe=False)  # a cast is slow to fail on many cells
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def values(cells: pa.Array, form: str) -> np.ndarray:
    """Numbers, or dates as days since 1970. NaN where a cell is null or not in this form."""
    if form in FORMS["date"]:
        return _days(cells, form)
    if pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    numbers = plain_numbers(cells) if form == "point" or cells.type != pa.string() else None
    if numbers is None:
        numbers = _written_numbers(cells, form)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _written_numbers(cells: pa.Array, form: str) -> np.ndarray:
    percent = pc.ends_with(cells, "%").fill_null(False).to_numpy(zero_copy_only=False)
    if pc.match_substring_regex(cells, r"[^-\d.,]|-$").true_count:
        cells = pc.utf8_normalize(cells, "NFKC")
        for pattern, replacement in _DECORATIONS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER[form]), cells, None)
    for grouping in " '" + ("," if form == "point" else "."):
        cells = pc.replace_substring(cells, grouping, "")
    numbers = pc.replace_substring(cells, ",", ".").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False) / np.where(percent, 100, 1)


def _days(cells: pa.Array, form: str) -> np.ndarray:
    if pa.types.is_timestamp(cells.type):
        micros = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
        return micros.to_numpy(zero_copy_only=False) / 1e6 / 86400
    encoded = as_text(cells).dictionary_encode()
    dated = pc.match_substring_regex(encoded.dictionary, _DATE_LIKE)
    if not dated.true_count:
        return np.full(len(cells), np.nan)
    order = ("%d", "%m") if form == "dmy" else ("%m", "%d")
    dates = [mark.join((*order, year)) for mark in "/.-" for year in ("%y", "%Y")]
    dates += [date.format(month) for date in _NAMED_MONTHS for month in ("%b", "%B")]
    formats = [date + clock for date in dates for clock in _CLOCKS]
    database = connection()
    database.register("cells", pa.table({"cell": pc.if_else(dated, encoded.dictionary, None)}))
    days = database.sql(_DAYS, params={"formats": formats}).to_arrow_table()["days"]
    return days.take(encoded.indices).to_numpy()
