"""A table gives the same values however it was saved, or an error that names the cause."""

import gzip
import io
import json
import sys
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from cmgf.tables import delimited
from cmgf.tables.choosing import choose
from cmgf.tables.table import Dialect, Table
from cmgf.tables.targets import Choices
from refimpl import InputError

CLEAN = (
    "city,price,day,y\nOslo,1200.5,2024-01-13,yes\nLima,-3.25,2024-02-01,no\nOslo,7,2024-03-04,no\n"
)
VALUES = {
    "y": ["yes", "no", "no"],
    "city": ["Oslo", "Lima", "Oslo"],
    "price": [1200.5, -3.25, 7.0],
    "day": [19735.0, 19754.0, 19786.0],
}
SEMICOLONS = CLEAN.replace(",", ";")
TYPED = VALUES | {"day": [date(2024, 1, 13), date(2024, 2, 1), date(2024, 3, 4)]}
SHEET = [list(TYPED), *map(list, zip(*TYPED.values(), strict=True))]
RECORDS = [dict(zip(TYPED, row, strict=True)) for row in SHEET[1:]]


@pytest.fixture
def read(tmp_path):
    def read(content, dialect=None, name="table.csv", **choices):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        choices = Choices(**{"target": "y"} | choices)
        table = Table(path, Dialect(**dialect or {}), [choices.target])
        read.schema, _ = choose(table, choices)
        chunks = [read.schema.read(c, read.schema.positions(table)) for c in table.ahead()]
        return {
            column.name.lower(): [x for chunk in chunks for x in chunk.columns[j].to_pylist()]
            for j, column in enumerate(read.schema.columns)
        }

    return read


def changed(*pairs, text=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d mmm yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return file.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def with_dates(*days):
    return changed("2024-01-13", days[0], "2024-02-01", days[1], "2024-03-04", days[2])


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": changed(",", "\t"),
    "bars": changed(",", "|"),
    "aligned": changed(",", "   ", "\n", " \n  "),
    "padded": changed(",", " , "),
    "quoted": '"' + changed(",", '","', "\n", '"\n"')[:-1],
    "bom": "\ufeff" + CLEAN,
    "crlf": changed("\n", "\r\n"),
    "cr": changed("\n", "\r"),
    "mixed line ends": changed("yes\n", "yes\r\n"),
    "no last line end": CLEAN[:-1],
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal comma": changed(".", ",", text=SEMICOLONS),
    "grouped with points": changed("1200.5", "1.200,5", "3.25", "3,25", text=SEMICOLONS),
    "grouped with commas": changed("1200.5", '"1,200.50"'),
    "accounts": changed("1200.5", "$1 200.50", "-3.25", "(3.25)", ",7,", ",700%,"),
    "minus sign": changed("-3.25", "\u22123.25"),
    "header case": changed("city,price,day,y", "City,PRICE,Day, Y"),
    "cell case": changed("Oslo,7", "oslo\u00a0,7", "04,no", "04,no."),
    "day first": with_dates("13/01/2024", "1/2/2024", "04/03/2024"),
    "month first": with_dates("1/13/24", "2/1/24", "3/4/24"),
    "month names": with_dates("13 Jan 2024", "1 February 2024", '"Mar 4, 2024"'),
    "time zones": with_dates("2024-01-13T00:00:00Z", "2024-02-01 05:30:00+05:30", "2024/03/04"),
    "titles": 'Sales, 2024\n"Exported\ntoday"\n\n' + CLEAN,
    "padded titles": "Sales,,,\nBy:,me,,\n,,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "blank rows": changed("yes\n", "yes\n\n  \n,,,\n") + "\n\n",
    "comment": changed("yes\n", "yes\n# checked\n"),
    "total and note": CLEAN + "\nTotal,1204.25,,\nSource: the shop\n",
    "header again": changed("yes\n", "yes\ncity,price,day,y\n"),
    "separator after every row": changed("\n", ",\n"),
    "separator after the data": changed("yes\n", "yes,\n", "no\n", "no,\n"),
    "separator after the header": changed("day,y", "day,y,"),
    "parquet": parquet(**TYPED | {"l": [[1]] * 3}),
    "xlsx": workbook(sales=SHEET),
    "xlsx of text": workbook(sales=[line.split(",") for line in CLEAN.split()]),
    "xlsx with a title and a total": workbook(s=[["Sales"], [], *SHEET, ["Total", "", 1204.25]]),
    "xlsx off its corner": workbook(sales=[[], *(["", *row] for row in SHEET)]),
    "xlsx after its notes": workbook(notes=[["By", "me"], ["On", "Monday"]], sales=SHEET, blank=[]),
    "json lines": json_lines(RECORDS),
    "json lines from Windows": "\ufeff" + json_lines(RECORDS).replace("\n", "\r\n\r\n"),
    "json lines in any order": json_lines(
        [RECORDS[0], *(dict(sorted(r.items())) for r in RECORDS[1:])]
    ),
    "json lines of mixed types": changed("-3.25", '"-3.25"', text=json_lines(RECORDS)),
    "json lines in mixed case": changed(
        '"city": "Lima"', '"City": "Lima"', text=json_lines(RECORDS)
    ),
    "json lines, day first": changed(
        "2024-01-13", "13-01-2024", "2024-02-01", "01-02-2024", text=json_lines(RECORDS)
    ),
    "json lines with comments": "```json\n// exported\n" + json_lines(RECORDS) + "```\n",
    "json list": json.dumps(RECORDS, default=str),
    "json list, indented": json.dumps(RECORDS, default=str, indent=2),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_values(read, way):
    assert read(SAVED[way]) == VALUES


REFUSED = {
    "row 3, column 'price': 'about 3' is not a number": changed("-3.25", "about 3"),
    "row 5, column 'price': 'inf'": "Title\n\n" + changed("-3.25", "inf"),
    "row 3, column 'price': 1e.200 is further": changed("-3.25", "1e200"),
    "row 3, column 'day': '2024-02-31' is not a date": changed("02-01", "02-31"),
    "'1/3/2024' can be read in two ways.*--dates": with_dates("1/3/2024", "2/1/2024", "3/4/2024"),
    "'1,200' can be read in two ways.*--decimal": "x;y\n1,200;a\n3;b\n",
    "'1.200' can be read in two ways": "x;y\n1.200;a\n950;b\n",
    "row 3, which begins 'Lima', has 3 of the table's 4": changed("-3.25,", ""),
    "row 4, which begins 'Oslo', has 2 of": CLEAN.removesuffix(",2024-03-04,no\n"),
    "row 3 has more than the table's 4 cells": changed("Lima", "Lima, Peru"),
    "row 4 has more than the table's 4 cells": changed("Oslo,7", "Oslo,,,,7"),
    "a quote opens in row 3 and never closes": changed("Lima", '"Lima'),
    "a quote opens in row 4 and never closes": changed("Oslo,7", 'Oslo,"7'),
    "row 3 has a stray quote": changed("Lima", '"Li"ma'),
    "2 columns are named 'city'": changed("day", "city"),
    "no column is named 'y'. Found: 'city'": changed("day,y", "day,label"),
    "both 'AA' and 'Aa'": "gene,y\nAA,1\nAa,0\nAA,0\n",
    "no column is left.*'note' is id-like": "note,y\n"
    + "".join(f"text {i},{i % 2}\n" for i in range(12)),
    "numbers with a unit": "mass,y\n" + "".join(f"{i} kg,{i % 2}\n" for i in range(12)),
    "row 14 holds the totals": "x,y\n" + "2,1\n3,0\n" * 6 + "30,6\n",
    "is always 'red'.*--classes": "x,y\n1,red\n2,red\n",
    "not utf-8 text.*--encoding": changed("Lima", "Líma").encode("cp1252"),
    "not utf-8 text.*utf-16": CLEAN.encode("utf-16-le"),
    "cut short": gzip.compress(CLEAN.encode())[:-12],
    "damaged": parquet(y=[1, 2])[:-9],
    "no Excel workbook": b"PK\3\4....",
    "--sheet: 'may', 'june'": workbook(may=SHEET, june=SHEET),
    "row 4, column 'price': 'soon'": workbook(s=[[], *SHEET[:2], ["no", "Lima", "soon"], SHEET[3]]),
    "row 3, column 'price': 'soon'": "\n" + changed("-3.25", '"soon"', text=json_lines(RECORDS)),
    "row 2 is not a JSON object": changed('"Lima"', "Lima", text=json_lines(RECORDS)),
    "row 4 is not a JSON object": json_lines(RECORDS) + "[1, 2]\n",
    "row 3 is not a JSON object": json_lines(RECORDS)[:-9],
    "row 2, column 'born'.*century": "born,y\n1/20/55,0\n1/20/01,1\n",
    "two keys that are both read as 'T'": '{"t": 1, "T": 2, "y": 0}\n',
    "no table": "",
    "no rows of data": "x,y\n",
    "5,001 columns": ",".join("x" * 5001) + "\n",
    "longer than the limit": "x,y\n" + "1" * 2**22,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_file_is_refused_with_the_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


def test_options_settle_what_the_file_cannot(read):
    assert read("x;y\n1,200;a\n3;b\n", {"decimal": "point"})["x"] == [1200, 3]
    assert read("x;y\n1.200;a\n3;b\n", {"decimal": "comma"})["x"] == [1200, 3]
    assert read("d,y\n2/1/1970,a\n1/1/1970,b\n", {"dates": "mdy"})["d"] == [31, 0]
    assert read(CLEAN.encode("utf-16"), {"encoding": "utf-16"}) == VALUES
    assert read("g,y\nAA,1\nAa,0\n", categorical=["g"])["g"] == ["AA", "Aa"]


def test_one_column_shows_how_the_others_are_written(read):
    assert read("x;z;y\n1.200;0,5;a\n3;1;b\n")["x"] == [1200, 3]
    assert read("x;z;y\n1.200;0.5;a\n3;1;b\n")["x"] == [1.2, 3]


def test_a_sheet_can_be_named(read):
    assert read(workbook(may=SHEET[:2], june=SHEET), {"sheet": "june"}) == VALUES


def test_json_keys_may_be_nested_absent_or_late(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 64)
    records = [{"y": i % 2, "user": {"age": i + 0.5}} for i in range(40)] + [{"y": 1, "tip": 1e-20}]
    values = read(json_lines(records))
    assert values["user.age"] == [i + 0.5 for i in range(40)] + [None]
    assert values["tip"] == [None] * 40 + [1e-20]


def test_a_blank_line_in_a_quoted_cell_is_kept(tmp_path):
    (tmp_path / "t").write_text('note,y\n\n"a\n\n\nb",1\n')
    (chunk,) = Table(tmp_path / "t", Dialect(), ["y"]).chunks()
    assert (chunk.columns[0].to_pylist(), chunk.rows.tolist()) == (["a\n\n\nb"], [3])


def test_a_long_column_that_turns_out_to_hold_codes_keeps_their_text(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 64)
    codes = ["1.50"] * 100 + ["1.50", "V1", "V2"] * 100
    assert read("code,y\n" + "".join(f"{code},1\n" for code in codes))["code"] == codes


def test_gaps_leave_a_column_numeric(read):
    gaps = ["", " ", "?", "NA", "n/a", "NaN", "null", "None", "-", "#DIV/0!"]
    values = read("x,kind,y\n2,None,0\n" + "".join(f"{gap},?,1\n" for gap in gaps))
    assert values["x"] == [2] + [None] * 10
    assert values["kind"] == ["None"] + [None] * 10


@pytest.mark.parametrize(
    ("text", "target", "first"),
    [
        ("1.5,a,0\n2.5,b,1\n", "3", {"col3": 0, "col1": 1.5, "col2": "a"}),
        ("?,a,0\n2.5,b,1\n3,b,1\n", "last", {"col3": 0, "col1": None, "col2": "a"}),
        ("First,1,0\nLast,2,1\n", "last", {"col3": 0, "col1": "First", "col2": 1}),
        ("class,x,y\nFirst,1,0\nLast,2,1\n", "last", {"y": 0, "class": "First", "x": 1}),
        (",y\n5.5,0\n6,1\n", "y", {"y": 0, "col1": 5.5}),
        ("p,x\ne,x\np,b\n", "first", {"col1": "p", "col2": "x"}),
        ("kind,cap\ne,x\np,b\ne,x\n", "first", {"kind": "e", "cap": "x"}),
        ("1,5;2\n3,5;4\n", "-1", {"col2": 2, "col1": 1.5}),
        ("2019,2020,2021,y\n1,2,3,0\n4,5,6,1\n", "y", {"y": 0, "2019": 1, "2020": 2, "2021": 3}),
        (
            "id,1850,1860,1870,1880\n7,2,3,4,5\n8,3,4,5,6\n",
            "1860",
            {"1860": 3, "id": "7", "1850": 2, "1870": 4, "1880": 5},
        ),
        ('"x" "y"\n"a" 5 0\n"b" 6 1\n', "y", {"y": 0, "col1": "a", "x": 5}),
    ],
)
def test_the_first_row_of_data_is_found(read, text, target, first):
    assert {name: cells[0] for name, cells in read(text, target=target).items()} == first


def test_a_level_named_total_is_data(read):
    assert read("firm,y\nTotal,1\nShell,2\nTotal,4\n")["y"] == [1, 2, 4]


@pytest.mark.parametrize("block", [70, 101, 997])
def test_blocks_may_end_anywhere(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    rows = "".join(f'"a,\n\n""b""",5" pipe,{i / 2},{i % 2}\n\n' for i in range(60))
    values = read("note,part,x,y\n" + rows + "Total,,885,30\n")
    assert values["x"] == [i / 2 for i in range(60)]
    assert (set(values["note"]), set(values["part"])) == ({'a, "b"'}, {'5" pipe'})
    with pytest.raises(InputError, match="row 122, column 'x'"):
        read("note,part,x,y\n" + rows + "a,b,c,1\n")


def test_id_like_columns_are_left_out_unless_asked_for(read):
    rows = (f"{i},u{i},{7000 + 3 * i},{i % 3},{1990 + i},{i % 2}\n" for i in range(30, 0, -1))
    text = "row,key,OrderID,shop_id,year,y\n" + "".join(rows)
    assert read(text)["shop_id"][:2] == ["0", "2"]
    assert read.schema.left_out == dict.fromkeys(["row", "key", "OrderID"], "id-like")
    assert set(read(text, columns=["row,5"])) == {"y", "row", "year"}


@pytest.mark.parametrize(
    ("cells", "family", "classes"),
    [
        ("-1 +1 -1", "bernoulli", [-1, 1]),
        ("1.0 2.0 1", "bernoulli", [1, 2]),
        ("0 0 0", "bernoulli", [0, 1]),
        ("No YES yes yes", "bernoulli", ["No", "yes"]),
        ("a b c", "categorical", ["a", "b", "c"]),
        ("170 172 168", "normal", None),
        ("0.5 -1 2", "normal", None),
    ],
)
def test_the_family_follows_the_target(read, cells, family, classes):
    read("y\n" + cells.replace(" ", "\n"))
    assert (read.schema.family, read.schema.classes) == (family, classes)


def test_paths_and_names_are_not_patterns_or_sql(read, tmp_path):
    (tmp_path / "a1'.csv").write_text("x,y\n9,9\n")
    name = "x'); drop table t; --"
    assert read(f"{name},y\n1,0\n2,1\n", name="a[1]'.csv")[name] == [1, 2]
    assert read(parquet(x=[3, 4], y=[0, 1]), name="a*.csv")["x"] == [3, 4]


def test_a_long_pipe_is_read_as_it_is_needed(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 400)
    pipe = io.BytesIO(b"x,y\n" + b"1,0\n" * 10**6)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    table = Table(Path("-"), Dialect())
    assert not table.rereadable
    assert pipe.tell() < 20_000
