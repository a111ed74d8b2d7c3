"""cuDNN: does its heuristic pick well, and should the other hosts upgrade?"""

import streamlit as st

from opwatch.dashboard import column, downloads, pickers, tables, text, url
from opwatch.dashboard.charts.cudnn import algorithm_grid
from opwatch.dashboard.text import Tile
from opwatch.dashboard.views import differences
from opwatch.dashboard.visit import Visit
from opwatch.history.runs import Origin
from opwatch.model.units import counted, format_change, listed
from opwatch.reports.tables.cases import short_axes
from opwatch.reports.tables.cudnn import (
    Algorithms,
    advise,
    compare_versions,
    cudnn_versions,
    read_algorithms,
    version_order,
)

_VIEWS = {"algorithms": "Algorithms", "versions": "Version against version"}
_MOST_CASES = 60
_TONES: dict[bool | None, text.Tone] = {True: "good", False: "bad", None: "warn"}


def draw(visit: Visit) -> None:
    latest = visit.read(None, visit.history.runs.latest)
    running = {Origin.of(s): s.run.environment.get("cudnn", "") for s in latest}
    top = text.title_row()
    with top.controls:
        # The newest version is the one that there are questions about.
        origin = pickers.pick_origin(
            visit,
            clears=["op", "before", "after"],
            prefer=lambda one: version_order(running.get(one, "")),
        )
    if url.switch("View", "view", _VIEWS, clears=["q", "run", "benchmark"]) == "versions":
        _versions(visit, top, origin, running)
        return
    with top.controls:
        stored = pickers.pick_run(visit, origin)
    with top.words:
        text.title("cuDNN", pickers.run_line(stored))
    found = visit.read(origin.testbed, read_algorithms, visit.history, stored)
    if found.timings["time_s"].isna().all():
        text.nothing_here(
            "This run did not time cuDNN's algorithms.",
            "That takes an NVIDIA GPU with cuDNN. The first command says what is missing.",
            "opwatch doctor\nopwatch collect --device cuda -k 'conv*'",
        )
        return
    if found.picks.empty:
        text.notice("Only forced algorithms were timed.", "So the heuristic's pick is not known.")
        _grid(found)
        return
    _totals(found)
    _grid(found)
    _picks(visit, origin, found)


def _totals(found: Algorithms) -> None:
    cases, misses, worst = len(found.picks), len(found.misses), found.picks.iloc[0]
    text.tiles(
        Tile("Good picks", f"{cases - misses} of {cases}", "within the threshold of the fastest"),
        Tile("Cost", format_change(found.total_cost), "of all picks together"),
        Tile(
            "Worst pick",
            format_change(worst["cost_pct"] / 100) if misses else "",
            f"{worst['op']}: {worst['picked']} for {worst['fastest']}",
            "bad",
        ),
    )


def _grid(found: Algorithms) -> None:
    about = "Against each row's fastest. A frame marks the heuristic's pick, a dash a skip."
    with text.heading("Shape by algorithm", about):
        ops = {op: op for op in found.timings["op"]}
        op = url.one_of("op", ops, next(iter(found.picks["op"]), None))
        url.select("Op", "op", ops, op, width=250)
    timings = found.timings[found.timings["op"] == op]
    cases = timings["params"].unique()
    algorithm_grid(timings[timings["params"].isin(cases[:_MOST_CASES])]).draw()
    if len(cases) > _MOST_CASES:
        st.caption(f"The first {_MOST_CASES} of {len(cases)} cases. The table has them all.")


def _picks(visit: Visit, origin: Origin, found: Algorithms) -> None:
    row = text.heading("What each pick costs", "The costliest first.")
    with row:
        to_history = st.empty()
        table = tables.search("cases", found.picks, "benchmark", "picked", "fastest")
        downloads.offer("cudnn-picks", table.drop(columns="threshold_pct"))
    columns = [
        column.words("Case", table["op"] + " " + table["params"].map(short_axes)),
        column.words("Heuristic", table["picked"]),
        column.times("Its time", table["picked_us"] / 1e6),
        column.words("Fastest", table["fastest"]),
        column.times("Best time", table["fastest_us"] / 1e6),
        column.percent("Cost", table["cost_pct"], signed=True),
    ]
    chosen = tables.pick("picks", columns, {"benchmark": table["benchmark"].tolist()})
    if chosen is not None:
        with to_history:
            pickers.history_link(visit, origin, table["benchmark"].iloc[chosen])


def _versions(visit: Visit, top: text.TitleRow, origin: Origin, running: dict[Origin, str]) -> None:
    versions = {
        name: name for name in visit.read(origin.testbed, cudnn_versions, visit.history, origin)
    }
    if len(versions) < 2:
        with top.words:
            text.title("cuDNN")
        only = f"only cuDNN {next(iter(versions))}" if versions else "no cuDNN"
        text.nothing_here(
            f"{origin} has run {only}.",
            "Install another version there and measure, three times if you can, to compare them.",
            "opwatch collect --device cuda",
        )
        return
    *_, previous, newest = versions
    before, after = url.one_of("before", versions, previous), url.one_of("after", versions, newest)
    url.pin(before=before, after=after)
    with top.controls:
        url.select("Before", "before", versions, before, width=120)
        url.select("After", "after", versions, after, width=120)
    if before == after:
        with top.words:
            text.title("cuDNN", "Choose two different versions.")
        return
    # The question is always whether to have the newer one, even where it was rolled back.
    before, after = sorted((before, after), key=list(versions).index)
    with st.spinner("Comparing"):
        comparisons = visit.read(
            origin.testbed, compare_versions, visit.history, origin, before, after
        )
    comparison = comparisons[0]
    with top.words:
        sides = f"{counted(len(comparison.before), 'run')} against {len(comparison.after):,}"
        text.title(f"cuDNN {before} to {after}", f"{sides} on {origin}")
    advice = advise(comparison)
    text.notice(advice.answer, advice.evidence, _TONES[advice.upgrade])
    behind = sorted({str(other.testbed) for other, now in running.items() if now == before})
    others = [change for change in comparison.changes if change.field != "cudnn"]
    context = {
        f"Still on {before}": listed(behind) or "No testbed",
        "Also changed": differences.describe_changes(others) or "Nothing that was recorded",
    }
    told = [f"{name}: {value}." for name, value in context.items()]
    conclusion = [f"cuDNN {before} to {after}. {advice.answer}", advice.evidence, *told]
    differences.draw(visit, comparisons, "cudnn-versions", context, conclusion)
