"""Dates and times, as days since 1970 in UTC."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmgf.arrays import Vector

# The value of a text that is a date, but that could be more than one.
DOUBTFUL = np.inf
# The form of a column that has not shown whether the day or the month comes first.
UNSETTLED = "ymd"
EPOCH, DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)

_PARTS = (
    r"^(?P<day>\d{1,4}[-/. ]+[[:alnum:]]{1,9}[-/., ]+\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
    r"(?:[T ,]+(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)?"
    r" ?(?P<half>[AaPp]\.?[Mm]\.?)? ?(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|[A-Z][\w/]*)?)?$"
)
_DURATION = r"^(?P<d>-?\d+) days?,? \+?(?P<h>\d\d?):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)$"
_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
} | {"sept": 9}
# Two-digit years from here up to 68 are as often births in the 1900s as maturities in the 2000s.
_DOUBTFUL_YEARS = range(35, 69)
# The abbreviations that are zones of the tz database. The others, such as BST, have several uses.
_PLAIN_ZONES = ("EST", "MST", "HST", "WET", "CET", "EET")


def days_of(moment: date | np.datetime64) -> float:
    """One date or time. A time without a zone counts as UTC."""
    if isinstance(moment, np.datetime64):
        return float((moment - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
    if not isinstance(moment, datetime):
        return float((moment - EPOCH.date()).days)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / DAY


def days(cells: pa.Array, form: str) -> Vector:
    """Each cell's date in a form, "dmy", "mdy" or `UNSETTLED`. NaN where it is no date."""
    if pa.types.is_timestamp(cells.type):
        micros = cells.cast(pa.timestamp("us", cells.type.tz), safe=False).cast(pa.int64())
        return micros.to_numpy(zero_copy_only=False) / 86_400e6
    found = np.full(len(cells), np.nan)
    if cells.type != pa.string():
        return found
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601, as programs write it
            cells[:32].cast(pa.timestamp("us", zone))  # a cast is slow to fail on many cells
            return days(cells.cast(pa.timestamp("us", zone)), form)
    parts = pc.extract_regex(cells, _PARTS)
    if parts.null_count < len(parts):
        is_dated = parts.is_valid().to_numpy(zero_copy_only=False)
        found[is_dated] = _written_days(parts.drop_null(), form)
    return found


def durations(cells: pa.Array) -> Vector:
    """The days in each text that is a duration as pandas or Python writes one. Others are NaN."""
    found, parts = np.full(len(cells), np.nan), pc.extract_regex(cells, _DURATION)
    if parts.null_count < len(parts):
        fields = (field.cast(pa.float64()).to_numpy() for field in parts.drop_null().flatten())
        seconds = np.array([86_400, 3600, 60, 1]) @ np.array(list(fields))
        found[parts.is_valid().to_numpy(zero_copy_only=False)] = seconds / 86_400
    return found


def _written_days(parts: pa.StructArray, form: str) -> Vector:
    texts = parts.field("day").dictionary_encode()
    whole = np.array([_day(text, form) for text in texts.dictionary.to_pylist()])
    local = whole[texts.indices.to_numpy()] + _seconds(parts) / 86_400
    zones = parts.field("zone").dictionary_encode()
    for code, zone in enumerate(zones.dictionary.to_pylist()):
        is_there = (zones.indices.to_numpy() == code) & np.isfinite(local)
        local[is_there] = _in_utc(local[is_there], zone)
    return local


@lru_cache(2**16)
def _day(text: str, form: str) -> float:
    if form == UNSETTLED:
        readings = {_day(text, each) for each in ("dmy", "mdy") if not np.isnan(_day(text, each))}
        return DOUBTFUL if len(readings) > 1 else min(readings, default=np.nan)
    first, second, year = re.split("[-/., ]+", text)
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, year
    elif first.isalpha() or (form == "mdy" and second.isdigit()):
        month, day = first, second
    else:
        month, day = second, first
    is_version = len(year) == 2 and "." in text and len(text) < len("01.02.24")
    if len(year) not in (2, 4) or is_version:
        return np.nan
    century = 0
    if len(year) == 2:
        century = 2000 if int(year) < _DOUBTFUL_YEARS.stop else 1900
    try:
        found = date(century + int(year), _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return np.nan
    return DOUBTFUL if century and int(year) in _DOUBTFUL_YEARS else days_of(found)


def _seconds(parts: pa.StructArray) -> Vector:
    """The time since midnight, or NaN where no clock shows it."""
    hour, minute, second = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second")
    )
    is_morning, is_afternoon = (
        pc.starts_with(parts.field("half"), letter, ignore_case=True).to_numpy(False)
        for letter in "ap"
    )
    has_half = is_morning | is_afternoon
    is_valid = (hour <= np.where(has_half, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(has_half, hour % 12 + 12 * is_afternoon, hour)
    return np.where(is_valid, 3600 * hour + 60 * minute + second, np.nan)


def _in_utc(local: Vector, zone: str) -> Vector | float:
    if zone in ("", "Z", "UTC", "GMT"):
        return local
    if offset := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        minutes = 60 * int(offset[2]) + int(offset[3] or 0)
        return local - int(f"{offset[1]}1") * minutes / 1440
    if "/" not in zone and zone not in _PLAIN_ZONES:
        return DOUBTFUL
    times = pa.array(np.rint(local * 86_400e6).astype("datetime64[us]"))
    try:
        return days(pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest"), "")
    except pa.ArrowInvalid:
        return DOUBTFUL
