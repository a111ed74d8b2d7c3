"""What two sides differ in, for the pages that compare."""

from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from opwatch.dashboard import pickers, tables, text, url
from opwatch.dashboard.charts.changes import largest_changes
from opwatch.dashboard.charts.spec import spelled
from opwatch.dashboard.pages import Page, link
from opwatch.dashboard.text import Tile
from opwatch.dashboard.visit import Visit
from opwatch.history.runs import Origin
from opwatch.history.tables.differences import COMPARE_COLUMNS
from opwatch.model.comparison import Comparison, Verdict, count_verdicts
from opwatch.model.explanation import Change
from opwatch.reports.tables.differences import differences_table
from opwatch.reports.text.differences import compare_markdown

_TONES: dict[Verdict, text.Tone] = {
    Verdict.BROKEN: "bad",
    Verdict.SLOWER: "bad",
    Verdict.WORSE: "bad",
    Verdict.FASTER: "good",
    Verdict.BETTER: "good",
}
_ALWAYS_COUNTED = (Verdict.SLOWER, Verdict.FASTER, Verdict.SAME)


def describe_changes(changes: Sequence[Change]) -> str:
    return "; ".join(map(str, changes))


def draw(
    visit: Visit, comparisons: Sequence[Comparison], name: str, context: Mapping[str, str]
) -> None:
    table = visit.remember(comparisons, differences_table)
    changed = table[table["notable"]]
    draw_counts(count_verdicts(comparisons))
    text.facts(context)
    if chart := largest_changes(changed):
        text.heading("Largest changes", "Each with its 95% interval, where there is one.")
        chart.draw()
    with text.heading("Benchmarks"):
        to_history = st.empty()
        labels = {"changed": "Changed", "all": "All"} if len(changed) else {"all": "All"}
        table = changed if url.switch("Show", "show", labels) == "changed" else table
        table = tables.matching(table, "benchmark", url.search("Search benchmarks"))
        tables.download(name, table[list(COMPARE_COLUMNS)])
        tables.download_file(f"{name}.md", lambda: compare_markdown(comparisons), "Markdown")
    ids = {"benchmark": table["benchmark"].tolist(), "metric": table["metric"].fillna("").tolist()}
    if len(comparisons) > 1:
        ids["on"] = table["testbed"].tolist()
    chosen = tables.pick("differences", columns_of(table, len(comparisons) > 1), ids, rows=12)
    if chosen is not None:
        row = table.iloc[chosen]
        stored = comparisons[row["comparison"]].after[-1]
        with to_history:
            where = pickers.origin_parameters(visit, Origin.of(stored))
            show = (
                None
                if pd.isna(row["metric"]) or row["metric"] in ("device", "host")
                else row["metric"]
            )
            link(Page.HISTORY, "Its history", benchmark=row["benchmark"], show=show, **where)


def draw_counts(counts: Mapping[Verdict, int]) -> None:
    text.tiles(
        *(
            Tile(verdict.capitalize(), f"{count:,}", tone=_TONES.get(verdict) if count else None)
            for verdict in Verdict
            if (count := counts[verdict]) or verdict in _ALWAYS_COUNTED
        )
    )


def columns_of(table: pd.DataFrame, several: bool) -> list[tables.Column]:
    interval = spelled(table["low_pct"], "{:+.1f} to ") + spelled(table["high_pct"], "{:+.1f}%")
    return [
        tables.chips("Verdict", table["verdict"].map(lambda verdict: [str(verdict)])),
        *([tables.words("Testbed", table["testbed"], widest=130)] if several else []),
        tables.words("Benchmark", table["benchmark"], widest=430 if several else 540),
        tables.words("Metric", table["shown_metric"]),
        tables.amounts("Before", table["before"], table["unit"]),
        tables.amounts("After", table["after"], table["unit"], like=table["before"]),
        tables.percent("Change", table["change_pct"], signed=True),
        tables.words("95% interval", interval),
        tables.words("Basis", table["basis"].where(table["change_pct"].notna())),
        tables.words("To settle it", table["remedy"], widest=240),
    ]
