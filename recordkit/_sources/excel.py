"""Gives a sheet of an Excel workbook as CSV text, with a line for each of its rows.

So titles, units and totals are found by the same code in both formats.
"""

import csv
import datetime
import functools
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

from recordkit._base import limits
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import listed, quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry

# The column and row of a cell that is not empty, and the number of a shared text.
_CELL = re.compile(rb"""\br=["']([A-Z]+)(\d+)["'][^>/]*>""")
_SHARED_TEXT = re.compile(rb"""\bt=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
)


def is_workbook(path: str) -> bool:
    return path.lower().endswith((".xlsx", ".xlsm"))


def dialect_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """The `csv` keys that describe our text. They replace those that are `given`."""
    decimal = given.get("decimal") or ("," if given.get("thousands") == "." else ".")
    marks = {"separator": ",", "quote": '"', "escape": None, "row_end": ""}
    return {**marks, "encoding": "utf-8", "decimal": decimal}


def _too_large(path: str, limit: str) -> DataError:
    return DataError(f"{path} is over the limit of {limit}. Save the sheet as CSV.")


def _spanned_cells(xml: bytes) -> int:
    """How many cells lie from A1 to the last column and row that are in use."""
    last_column, last_row = b"", 0
    for cell in _CELL.finditer(xml):
        if (len(cell[1]), cell[1]) > (len(last_column), last_column):
            last_column = cell[1]
        last_row = max(last_row, int(cell[2]))
    digits = enumerate(reversed(last_column))
    return last_row * sum((letter - ord("@")) * 26**at for at, letter in digits)


def _check_size(path: str, archive: zipfile.ZipFile) -> None:
    """calamine allocates every cell of a sheet's span, and copies each shared text."""
    size = sum(member.file_size for member in archive.infolist())
    unpacked = f"{limits.TEXT_DOCUMENT_BYTES >> 20} MiB, unpacked"
    if size > limits.TEXT_DOCUMENT_BYTES:
        raise _too_large(path, unpacked)
    names = archive.namelist()
    shared = (archive.read(n) for n in names if n.lower().endswith("sharedstrings.xml"))
    lengths = dict(enumerate(map(len, re.split(rb"[/:]si>", next(shared, b"")))))
    for xml in (archive.read(name) for name in names if "sheets/" in name):
        if _spanned_cells(xml) > limits.SHEET_CELLS:
            raise _too_large(path, f"{limits.SHEET_CELLS:,} cells in a sheet")
        texts = (lengths.get(int(cell[1]), 0) for cell in _SHARED_TEXT.finditer(xml))
        if sum(texts) > limits.TEXT_DOCUMENT_BYTES:
            raise _too_large(path, unpacked)


def _chosen_sheet(path: str, workbook: Any, name: str | None) -> Any:
    """The named sheet, or else the only visible one that has cells, if there is one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    load = functools.partial(workbook.get_sheet_by_name, load_merged_cells=False)
    names = [sheet.name for sheet in sheets]
    if name is None:
        visible = (s.name for s in sheets if s.visible == SheetVisibleEnum.Visible)
        filled = [s for s in map(load, visible) if s.height]
        if len(filled) <= 1:
            return next(iter(filled), None)
        finding = f"{path} has the sheets {listed([s.name for s in filled], 20)}"
    elif name in names:
        return load(name)
    else:
        finding = f"{path} has no sheet {quoted(name)}, but {listed(names, 20)}"
    remedy = "Set `csv.sheet` to the one to read"
    raise DataError(Reason(finding, remedy, keys={"csv.sheet": None}))


def _text(cell: Any, decimal: str) -> str:
    """A cell's value, whatever its display format."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime.timedelta):
        hours, rest = divmod(abs(cell), datetime.timedelta(hours=1))
        sign = "-" if cell.days < 0 else ""
        return f"{sign}{hours}{str(rest).removeprefix('0')}"
    return str(getattr(cell, "value", cell))  # An error, such as #DIV/0!, has a value.


@functools.lru_cache(maxsize=2)  # A file is opened for its head, its tail and its rows.
def sheet_as_csv(file: Entry, sheet_name: str | None, decimal: str) -> bytes:
    """Empty columns at the left are left out. Empty rows stay, so that lines are rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    with storage.open_input(file.path) as stream:
        try:
            _check_size(file.path, zipfile.ZipFile(stream))
            stream.seek(0)
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
            sheet = _chosen_sheet(file.path, workbook, sheet_name)
        except (CalamineError, *ZIP_ERRORS):
            raise DataError(
                f"{file.path} is no .xlsx workbook, is damaged or has a password. Save "
                "it again as .xlsx, without one."
            ) from None
    if sheet is None or not sheet.height:
        return b""
    text = io.StringIO()
    text.write("\r\n" * sheet.start[0])
    rows = sheet.to_python(preserve_errors=True)
    csv.writer(text).writerows([_text(cell, decimal) for cell in row] for row in rows)
    return text.getvalue().encode()
