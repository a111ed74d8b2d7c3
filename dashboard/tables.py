"""Tables for people, and the downloads that go with them.

Figures stay numbers, with one unit down each column, so that a click on a header sorts them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd
import streamlit as st
from streamlit import column_config

from opwatch.dashboard import url
from opwatch.dashboard.terms import TERMS
from opwatch.model.units import SECONDS, format_value, scaled_unit
from opwatch.reports.formats import as_csv

Values: TypeAlias = "pd.Series[Any]"

_ROW_PX = 32
_HEADER_PX = 36
_LETTER_PX = 6.6
_CHIP_COLOURS = {
    "red": (
        "broken",
        "regression",
        "slower",
        "worse",
        "wrong",
        "failed",
        "stale",
        "blind",
        "found",
    ),
    "orange": (
        "missing",
        "suspect",
        "unclear",
        "misdated",
        "incomplete",
        "throttled",
        "shared",
        "flaky",
        "range",
    ),
    "green": ("improvement", "faster", "better", "recovered", "healthy"),
}


@dataclass(frozen=True)
class Column:
    """One that is empty all the way down is not shown."""

    values: Values
    config: Mapping[str, Any]


def words(label: str, values: Values, widest: int = 420) -> Column:
    """A long name is cut at the column's edge; a double click shows all of it."""
    values = values.where(values != "")
    longest = values.dropna().astype(str).str.len().max()
    width = widest if longest * _LETTER_PX > widest else None
    return Column(values, column_config.TextColumn(label, width=width, help=_meaning(label)))


def number(label: str, values: Values, form: str = "%,d") -> Column:
    config = column_config.NumberColumn(label, format=form, alignment="right", help=_meaning(label))
    return Column(values, config)


def times(label: str, seconds: Values, like: "Values | None" = None) -> Column:
    """Show times to three digits, in the unit that suits the first rows or those of `like`."""
    typical = (seconds if like is None else like).astype(float).dropna().head(10).abs().median()
    size, unit = scaled_unit(typical if typical > 0 else 1e-6)
    return number(label, seconds.astype(float) / size, f"%,.3g {unit}")


def amounts(label: str, values: Values, units: Values, like: "Values | None" = None) -> Column:
    """Values of any metrics. Only times can share a unit, so any other column is text."""
    if (units.dropna() == SECONDS).all():
        return times(label, values, like)
    pairs = zip(values.astype(float).tolist(), units.fillna("").tolist(), strict=True)
    spelled = pd.Series([format_value(*pair) or None for pair in pairs], values.index, object)
    return Column(spelled, column_config.TextColumn(label, alignment="right"))


def rate(label: str, gbps: Values) -> Column:
    return number(label, gbps, "%,.3g GB/s")


def percent(label: str, values: Values, signed: bool = False) -> Column:
    return number(label, values, "%+.1f%%" if signed else "%.1f%%")


def share(label: str, percents: Values, colour: str) -> Column:
    bar = column_config.ProgressColumn(
        label, format="%.1f%%", min_value=0, max_value=100, color=colour, width=120
    )
    return Column(percents, bar)


def instants(label: str, values: Values) -> Column:
    return words(f"{label} (UTC)", pd.to_datetime(values, utc=True).dt.strftime("%Y-%m-%d %H:%M"))


def chips(label: str, values: Values) -> Column:
    """Each cell is a list of our own words, coloured by what they mean."""
    known = sorted({word for cell in values for word in cell})
    tones = {word: colour for colour, group in _CHIP_COLOURS.items() for word in group}
    colours = [tones.get(word, "gray") for word in known]
    widest = max((sum(len(word) * _LETTER_PX + 22 for word in cell) for cell in values), default=0)
    config = column_config.MultiselectColumn(
        label, options=known, color=colours or None, width=max(70, int(widest) + 16)
    )
    return Column(values if known else values.map(lambda _: None), config)


def sparklines(label: str, values: Values, colour: str) -> Column:
    return Column(values, column_config.LineChartColumn(label, color=colour, width=130))


def show(name: str, columns: Sequence[Column], rows: int = 10, **selecting: Any) -> Any:
    kept = [column for column in columns if column.values.notna().any()]
    if not kept:
        st.caption("No rows match.")
        return None
    table = pd.DataFrame({str(column.config["label"]): column.values for column in kept})
    return st.dataframe(
        table.reset_index(drop=True),
        column_config={str(column.config["label"]): column.config for column in kept},  # type: ignore[misc]
        hide_index=True,
        height=_HEADER_PX + _ROW_PX * min(rows, len(table)),
        row_height=_ROW_PX,
        placeholder="",
        lazy=False,
        key=f"table-{name}",
        alt=name,
        **selecting,
    )


def clicked(name: str, columns: Sequence[Column], rows: int = 10) -> int | None:
    """A table whose rows lead to other pages. The answer is the row just clicked."""
    event = show(name, columns, rows, on_select="rerun", selection_mode="single-cell")
    cells = event["selection"]["cells"] if event else ()
    return int(cells[0][0]) if cells else None


def pick(
    name: str,
    columns: Sequence[Column],
    ids: Mapping[str, Sequence[str]],
    rows: int = 10,
    default: int | None = None,
    clears: Sequence[str] = (),
) -> int | None:
    """A table of which one row is chosen, by a click or by the URL; None if it has no rows.

    `ids` has, for each parameter that names a row, its value in every row.
    """
    keys = list(zip(*ids.values(), strict=True))
    if not keys:
        show(name, columns)
        return None
    asked = [url.get(parameter) for parameter in ids]
    matching = (
        row
        for row, key in enumerate(keys)
        if any(asked) and all(one in (None, own) for one, own in zip(asked, key, strict=True))
    )
    chosen = next(matching, default or 0)
    if default is None and asked[0] not in (None, keys[chosen][0]) and not url.get("q"):
        url.not_found(next(iter(ids)), str(asked[0]))
    state = f"table-{name}"

    def choose() -> None:
        selection = st.session_state[state]["selection"]
        touched = {*selection["rows"], *(row for row, _ in selection["cells"])}
        # A click on a cell leaves the old row ticked, and a tick leaves the old cell marked.
        for row in touched - {chosen}:
            url.change(dict(zip(ids, keys[row], strict=True)), clears)

    st.session_state[state] = {"selection": {"rows": [chosen], "columns": [], "cells": []}}
    modes = ["single-row-required", "single-cell"]
    show(name, columns, rows, on_select=choose, selection_mode=modes)
    return chosen


def matching(table: pd.DataFrame, column: str, query: str) -> pd.DataFrame:
    """The rows that have every word of the query, in any case."""
    for word in query.split():
        table = table[table[column].astype(str).str.contains(word, case=False, regex=False)]
    return table


def download(
    name: str, table: pd.DataFrame | Callable[[], pd.DataFrame], label: str = "CSV"
) -> None:
    download_file(f"{name}.csv", lambda: as_csv(table() if callable(table) else table), label)


def download_file(name: str, make: Callable[[], bytes | str], label: str) -> None:
    """The file is made only once it is asked for."""
    st.download_button(
        label, make, name, key=f"download-{name}", on_click="ignore", icon=":material/download:"
    )


def _meaning(label: str) -> str | None:
    return TERMS.get(label.lower())
