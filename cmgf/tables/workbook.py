"""Reads a sheet of an Excel workbook with calamine, as the text that Excel would save it as."""

import csv
import io
import zipfile
from collections.abc import Collection
from datetime import timedelta
from itertools import chain, islice
from typing import BinaryIO

from cmgf.columns.cells import name_key
from cmgf.columns.dates import DAY
from refimpl.model.errors import InputError
from refimpl.model.memory import check_fits

SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_HEADER_ROWS = 30


def sheet_text(file: BinaryIO, name: str | None, expected: Collection[str]) -> tuple[str, str]:
    """A sheet's name and its CSV. Unless it is named, it is the one with an `expected` column."""
    from python_calamine import CalamineError, CalamineWorkbook

    data = io.BytesIO(file.read())
    if zipfile.is_zipfile(data):
        size = sum(part.file_size for part in zipfile.ZipFile(data).infolist())
        check_fits("reading the workbook", 4 * size, "Save the sheet as CSV")
    try:
        data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        names = [each for each in book.sheet_names if name in (None, each)]
        sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in names]
        sheets = [sheet for sheet in sheets if sheet.height]
    except CalamineError as error:
        raise InputError(f"it is no Excel workbook, or is damaged ({error})") from None
    keys = set(map(name_key, expected))
    tops = (chain.from_iterable(islice(sheet.iter_rows(), _HEADER_ROWS)) for sheet in sheets)
    found = [len(keys.intersection(map(name_key, map(str, top)))) for top in tops]
    sheets = [sheet for sheet, count in zip(sheets, found, strict=True) if count == max(found)]
    if len(sheets) != 1:
        listed = ", ".join(map(repr, [sheet.name for sheet in sheets] or book.sheet_names))
        raise InputError(f"name the sheet that holds the table with --sheet: {listed}")
    text = io.StringIO()
    rows = (map(_written, row) for row in sheets[0].iter_rows())
    csv.writer(text, lineterminator="\n").writerows(rows)
    return sheets[0].name, text.getvalue()


def _written(cell: object) -> object:
    """Excel holds every number as a float, and shows a whole one without its point."""
    if isinstance(cell, timedelta):
        return cell / DAY
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
