"""A table as CSV, a workbook, JSON, Markdown or aligned text."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from opwatch.model.csv_text import protect
from opwatch.model.errors import BadInput
from opwatch.model.units import format_instant
from opwatch.reports.literal import markdown_text, one_line

_WIDEST_CELL = 100
_SHEET_ROWS = 2**20 - 1  # below its header
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def choose_columns(known: Sequence[str], asked: str | None) -> list[str]:
    """The columns that `--columns A,B` names. `*` stands for the `known` ones, as nothing does."""
    names = [name.strip().lower() for name in (asked or "").split(",") if name.strip()] or ["*"]
    return list(
        dict.fromkeys(each for name in names for each in (known if name == "*" else [name]))
    )


def csv_chunks(tables: Iterable[pd.DataFrame], columns: Sequence[str]) -> Iterator[bytes]:
    """One header, then the rows of each table in turn."""
    yield _csv_rows([[_csv_cell(name)] for name in columns])
    for table in tables:
        yield _csv_rows([_csv_column(table[column]) for column in columns])


def as_csv(table: pd.DataFrame) -> bytes:
    return b"".join(csv_chunks([table], list(table.columns)))


def as_xlsx(tables: Iterable[pd.DataFrame], columns: Sequence[str], origin: str = "") -> bytes:
    """Each cell has a type, so a spreadsheet takes no version, commit or name for anything else.

    `origin`, the address that the rows came from, goes on a second sheet.
    """
    from xlsxwriter import Workbook

    file, count = io.BytesIO(), 0
    literal = {"strings_to_formulas": False, "strings_to_urls": False}
    with Workbook(file, {"constant_memory": True, **literal}) as book:
        sheet = book.add_worksheet("opwatch")
        # Even so, it would write `{=1+1}` as a formula.
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(columns), 16)
        sheet.write_row(0, 0, columns, book.add_format({"bold": True}))
        for table in tables:
            if count + len(table) > _SHEET_ROWS:
                raise BadInput(f"A sheet holds {_SHEET_ROWS:,} rows. Choose fewer, or write CSV.")
            for row in zip(*(_cells(table[c], _json_cell, None) for c in columns), strict=True):
                sheet.write_row(count := count + 1, 0, row)
        if origin:
            book.add_worksheet("origin").write_row(0, 0, ["Downloaded from", origin])
    return file.getvalue()


def as_json(table: pd.DataFrame) -> str:
    cells = [_cells(table[column], _json_cell, None) for column in table.columns]
    rows = [dict(zip(table.columns, row, strict=True)) for row in zip(*cells, strict=True)]
    return json.dumps(rows, indent=2, ensure_ascii=False)


def as_markdown(table: pd.DataFrame) -> str:
    columns = [
        [markdown_text(name), "---:" if _is_numeric(table[name]) else "---"]
        + [markdown_text(cell) for cell in _cells(table[name], _readable, "")]
        for name in table.columns
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def as_text(table: pd.DataFrame) -> str:
    """Aligned columns, without those that are empty. A long cell is cut in the middle."""
    columns = []
    for name in table.columns:
        cells = [_shorten(one_line(cell)) for cell in _cells(table[name], _readable, "")]
        if any(cells) or not cells:
            width = max(map(len, [name, *cells]))
            align = str.rjust if _is_numeric(table[name]) else str.ljust
            columns.append([align(cell, width) for cell in (name, "-" * width, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _cells(column: "pd.Series[Any]", spell: Callable[[Any], Any], unknown: Any) -> list[Any]:
    """Each distinct value is spelled once, since most columns repeat a few."""
    codes, distinct = column.factorize()
    spelled = [
        unknown if value in ("", math.inf, -math.inf) else spell(value)
        for value in distinct.tolist()
    ]
    cells: list[Any] = np.array([*spelled, unknown], dtype=object)[codes].tolist()
    return cells


def _csv_rows(columns: Sequence[Sequence[str]]) -> bytes:
    """Join cells that are already quoted: `csv.writer` would scan each repeat of a name again."""
    lines = map(",".join, zip(*columns, strict=True))
    # Readers skip an empty line, so a lone empty cell is quoted.
    return "".join([(line or '""') + "\r\n" for line in lines]).encode(errors="replace")


def _csv_column(column: "pd.Series[Any]") -> list[str]:
    if column.dtype != np.float64:
        return _cells(column, _csv_cell, "")
    # Measurements seldom repeat, and one call formats them in a fraction of the time.
    values = column.to_numpy()
    known = np.isfinite(values)
    numbers = values[known].tolist()
    text = "%.9g " * len(numbers) % tuple(numbers)
    cells = np.full(len(values), "", dtype=object)
    cells[known] = list(map(_without_exponent, text.split())) if "e" in text else text.split()
    spelled: list[str] = cells.tolist()
    return spelled


def _csv_cell(value: Any) -> str:
    if isinstance(value, float):
        return _plain_number(value)
    if isinstance(value, str):
        text = protect(value)
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    return _iso(value) if isinstance(value, datetime) else str(value).lower()


def _json_cell(value: Any) -> Any:
    if isinstance(value, float):
        return float(_plain_number(value))
    return _iso(value) if isinstance(value, datetime) else value


def _plain_number(value: float) -> str:
    """Nine digits: more than any timer gives, and few enough to read back to the same text."""
    return _without_exponent(f"{value:.9g}")


def _without_exponent(text: str) -> str:
    return np.format_float_positional(float(text), trim="-") if "e" in text else text


def _iso(when: datetime) -> str:
    return when.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _readable(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        places = 0 if abs(value) >= 1000 else 1 if abs(value) >= 10 else 2
        return f"{value:,.{places}f}"
    return format_instant(value) if isinstance(value, datetime) else str(value)


def _is_numeric(column: "pd.Series[Any]") -> bool:
    """Numbers, or text that is a number with a unit."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    return bool(column.fillna("").astype(str).str.fullmatch(r"(?:[+-]?[\d.,]+(?: \w+|%|x))?").all())


def _shorten(cell: str) -> str:
    half = (_WIDEST_CELL - 3) // 2
    return cell if len(cell) <= _WIDEST_CELL else f"{cell[:half]}...{cell[-half:]}"
