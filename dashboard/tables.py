"""Tables for people: searched, sorted, counted and clicked alike on every page.

Streamlit's own grid is a canvas that cannot wrap text or scroll to a row, and that takes Tab for a
click. These are HTML, written a page of rows at a time, so their size costs the browser nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import streamlit as st

from opwatch.dashboard import text, url
from opwatch.dashboard.column import Column
from opwatch.model.units import counted

_PAGE_ROWS = 100
_SCRIPT = Path(__file__).with_suffix(".js").read_text()
_LISTING = st.components.v2.component("listing", js=_SCRIPT, isolate_styles=False)


def search(what: str, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Draw a search box. A row is kept if each word is in one of these columns, in any case."""
    for word in url.search(f"Search {what}").split():
        found = (table[c].astype(str).str.contains(word, case=False, regex=False) for c in columns)
        table = table[np.any(list(found), axis=0)]
    return table


def show(
    name: str,
    columns: Sequence[Column],
    rows: int = 10,
    choose: Callable[[int], object] | None = None,
    chosen: int | None = None,
) -> None:
    """About `rows` rows are in view. `choose` hears of a click before the page is drawn again."""
    kept = [column for column in columns if column.values.notna().any()]
    if not kept:
        st.caption("No rows match.")
        return
    key, sort_by, turned = f"table-{name}", f"sort-{name}", f"turned-{name}"
    order = _order(kept, url.get(sort_by))
    # It opens on the chosen row's page, until the viewer sorts it or turns the page.
    turned_at, start = st.session_state.get(turned, (None, 0))
    follow = turned_at != st.query_params.to_dict() or start >= len(order)
    if follow:
        start = order.index(chosen) // _PAGE_ROWS * _PAGE_ROWS if chosen is not None else 0

    def act() -> None:
        verb, _, argument = (st.session_state[key].get("act") or "").partition(" ")
        if verb == "row" and choose:
            choose(int(argument))
        elif verb in ("sort", "page"):
            sort = _next_sort(kept[int(argument)], url.get(sort_by)) if verb == "sort" else None
            url.change({sort_by: sort} if verb == "sort" else {})
            first = int(argument) if verb == "page" else 0
            st.session_state[turned] = st.query_params.to_dict(), first

    shown, scrolls = order[start : start + _PAGE_ROWS], len(order) > 1.5 * rows
    table = text.tag(
        "table",
        _head(kept, url.get(sort_by)),
        _body(kept, shown, choose is not None, chosen),
        aria_label=name,
    )
    # Half a row shows at the edge, as a sign that there are more.
    limit = f"max-height: {(rows + 1.5) * 2.15:.1f}rem" if scrolls else ""
    box = text.Html(f'<div class="rows" style="{limit}">{table}</div>')
    data = {"html": box + _foot(start, len(order), scrolls), "rows": hash((*shown, len(order)))}
    _LISTING(key=key, data=data | {"follow": follow}, on_act_change=act)


def clicked(name: str, columns: Sequence[Column], rows: int = 10) -> int | None:
    """A table whose rows lead to other pages. The answer is the row just clicked."""
    key = f"clicked-{name}"
    row: int | None = st.session_state.pop(key, None)
    show(name, columns, rows, lambda row: st.session_state.update({key: row}))
    return row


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
    asked = [url.get(parameter) for parameter in ids]
    matching = (
        row
        for row, key in enumerate(keys if any(asked) else ())
        if all(one in (None, own) for one, own in zip(asked, key, strict=True))
    )
    found = next(matching, None)
    if found is None and default is None and asked[0] and not url.get("q"):
        url.not_found(next(iter(ids)), " ".join(filter(None, asked)), "among those listed")
    chosen = (default or 0) if found is None else found

    def choose(row: int) -> None:
        url.change(dict(zip(ids, keys[row], strict=True)), clears)

    show(name, columns, rows, choose, chosen)
    return chosen if keys else None


def _order(columns: Sequence[Column], sort: str | None) -> list[int]:
    """`sort` is a column's label, after a minus sign for the largest first."""
    for column in columns:
        if sort in (column.label, f"-{column.label}"):
            values = column.values.reset_index(drop=True)
            return values.sort_values(ascending=sort == column.label, kind="stable").index.tolist()
    return list(range(len(columns[0].values)))


def _next_sort(column: Column, sort: str | None) -> str | None:
    """Figures start with the largest, and words with A. A third click undoes the sorting."""
    first, second = (column.label, f"-{column.label}")[:: -1 if column.is_figure else 1]
    return second if sort == first else None if sort == second else first


def _head(columns: Sequence[Column], sort: str | None) -> text.Html:
    cells = (
        text.tag(
            "th",
            text.tag("button", text.term(column.label), data_act=f"sort {number}"),
            style="figure" * column.is_figure,
            aria_sort={column.label: "ascending", f"-{column.label}": "descending"}.get(sort or ""),
        )
        for number, column in enumerate(columns)
    )
    return text.tag("thead", text.tag("tr", *cells))


def _body(
    columns: Sequence[Column], shown: list[int], clickable: bool, chosen: int | None
) -> text.Html:
    def cells(column: Column) -> list[text.Html]:
        values = column.values.iloc[shown]
        return [
            text.tag("td", column.spell(value) if known else "", style="figure" * column.is_figure)
            for value, known in zip(values.tolist(), values.notna().tolist(), strict=True)
        ]

    # Tab stops at one row, and the arrow keys lead to the others.
    stop = chosen if chosen in shown else shown[0]
    rows = (
        text.tag(
            "tr",
            *own,
            data_act=f"row {row}" * clickable,
            tabindex=("0" if row == stop else "-1") * clickable,
            aria_selected="true" * (row == chosen),
        )
        for row, *own in zip(shown, *map(cells, columns), strict=True)
    )
    return text.tag("tbody", *rows)


def _foot(start: int, total: int, scrolls: bool) -> text.Html:
    if total <= _PAGE_ROWS:
        return text.muted(f"{counted(total, 'row')}. Scroll for the rest." if scrolls else "")
    turns = {"Previous": start - _PAGE_ROWS, "Next": start + _PAGE_ROWS}
    return text.muted(
        f"Rows {start + 1:,} to {min(start + _PAGE_ROWS, total):,} of {total:,}",
        *(
            text.tag("button", to, data_act=f"page {n}")
            for to, n in turns.items()
            if 0 <= n < total
        ),
    )
