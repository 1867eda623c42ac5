"""A date is read as the moment that it names, or is refused if it could name several."""

import io
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from cmgf.columns.column import Column
from cmgf.tables.table import Dialect, Table
from refimpl import InputError


def read(text, form="mdy"):
    days = Column("when", "X", "date", form).read(pa.array([text]), np.ones(1, int))
    return datetime.fromtimestamp(round(days[0].as_py() * 86_400), UTC).isoformat()[:19]


@pytest.mark.parametrize(
    "text",
    [
        "2024-07-13T22:00:00Z",
        "2024-07-13 22:00",
        "2024-07-14 00:00:00+0200",
        "2024-07-14 00:00:00 +02:00",
        "2024-07-13 10:00 PM",
        "2024/07/13 22:00:00.000",
        "7/13/2024 10:00:00 pm",
        "7/14/24 12:00 AM +0200",
        "7/13/2024 18:30 -03:30",
        "Jul 13, 2024 10 p.m.",
        "13 July 2024, 23:00 Europe/London",
        "13-Jul-24 22:00 UTC",
        "2024-07-14 07:00 GMT+9",
        "2024-07-13 17:00 EST",
    ],
)
def test_every_spelling_gives_the_same_moment(text):
    assert read(text) == "2024-07-13T22:00:00"


def test_two_digit_years_are_read_where_the_century_is_plain():
    assert [read(f"1/20/{year}")[:4] for year in ("69", "99", "01", "34")] == [
        "1969", "1999", "2001", "2034",
    ]  # fmt: skip


@pytest.mark.parametrize("text", ["1/20/55", "2024-07-13 10:00 BST", "1/2/2024 10:00 Mars/Base"])
def test_a_doubtful_century_or_zone_is_refused(text):
    with pytest.raises(InputError, match=r"row 1, column 'when'.*in doubt"):
        read(text)


@pytest.mark.parametrize("text", ["2024-02-31", "1/2/2024 25:00", "1/2/2024 13:00 PM", "1.2.10"])
def test_what_no_calendar_shows_is_no_date(text):
    with pytest.raises(InputError, match="is not a date"):
        read(text)


def test_parquets_old_timestamps_reach_the_year_9999(tmp_path):
    file = io.BytesIO()
    table = pa.table({"when": [datetime(9999, 12, 31)]})
    pyarrow.parquet.write_table(table, file, use_deprecated_int96_timestamps=True)
    (tmp_path / "t").write_bytes(file.getvalue())
    (chunk,) = Table(tmp_path / "t", Dialect()).chunks()
    days = Column("when", "X", "date", "dmy").read(chunk.columns[0], chunk.rows)
    assert days.to_pylist() == [(date(9999, 12, 31) - date(1970, 1, 1)).days]
