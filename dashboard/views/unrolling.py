"""Unrolling: how much bandwidth does it buy, at which factor, and does it still?"""

import pandas as pd
import streamlit as st

from opwatch.dashboard import column, downloads, pickers, tables, text, url
from opwatch.dashboard.charts import unrolling as charts
from opwatch.dashboard.text import Tile
from opwatch.dashboard.visit import Visit
from opwatch.history.runs import Origin
from opwatch.model.metric import DEVICE, WALL
from opwatch.model.profile import PROFILE_SOURCES
from opwatch.model.run import OWN_SOURCE
from opwatch.model.units import BYTES, counted
from opwatch.reports.tables.cases import short_axes
from opwatch.reports.tables.series import environment_changes
from opwatch.reports.tables.unrolling import UNROLLING_COLUMNS
from opwatch.reports.tables.unrolling_curves import (
    Unrolling,
    gain_history,
    largest_cases,
    read_unrolling,
)

_MOST_KERNELS = 16
_CACHED = "Small sizes stay in the cache, and can pass the ceilings. They are marked cached."
_ABOVE_THE_COPY = "A kernel can pass the copy ceiling if the cache serves it, or if it only reads."


def draw(visit: Visit) -> None:
    top = text.title_row()
    with top.controls:
        origin = pickers.pick_origin(
            visit,
            clears=["case", "variant"],
            prefer=lambda one: (one.source == OWN_SOURCE, one.source not in PROFILE_SOURCES),
        )
        stored = pickers.pick_run(visit, origin)
    with top.words:
        text.title("Unrolling", pickers.run_line(stored))
    found = visit.read(origin.testbed, read_unrolling, visit.history, stored)
    if found.table["speedup"].isna().all():
        text.nothing_here(
            "This run has no kernel that was measured both with and without unrolling.",
            "The built-in streaming ops are, as is anything with a knob or argument named unroll.",
            "opwatch collect -k axpy -k copy",
        )
        return
    largest = largest_cases(found.table).dropna(subset="speedup")
    _totals(largest, found)
    ceilings = {"Peak": found.peak_gbps, "Copy ceiling": found.copy_gbps}
    axis = pickers.bandwidth_label(origin.testbed)
    with text.heading("With and without", "Each kernel at its largest size."):
        variants = {name: name for name in largest["variant"]}
        commonest = str(largest["variant"].value_counts(sort=False).idxmax())
        variant = url.one_of("variant", variants, commonest)
        if len(variants) > 1:
            url.select("Variant", "variant", variants, variant, width=330)
    kernels = largest[largest["variant"] == variant].sort_values("speedup", ascending=False)
    if kernels["rolled_gbps"].notna().any():
        charts.with_and_without(kernels.head(_MOST_KERNELS), ceilings, axis).draw()
        _say_if_cached(kernels.head(_MOST_KERNELS), found)
    if len(kernels) > _MOST_KERNELS:
        st.caption(f"The {_MOST_KERNELS} that gain most, of {len(kernels)}.")
    row = _cases(found.table, variant, origin)
    if row is None:
        return
    factors = found.factors[found.factors["variant"] == variant]
    left, right = st.columns(2, gap="large")
    with left:
        own = factors[factors["kernel"] == row["kernel"]].dropna(subset="bytes_per_s")
        known = "" if len(own) else ": its bytes are unknown"
        text.heading("By size and factor", f"{row['kernel']}{known}")
        if len(own):
            charts.by_size(own, ceilings, axis).draw()
            sizes = found.table[found.table["kernel"] == row["kernel"]]
            _say_if_cached(sizes[sizes["variant"] == variant], found)
    with right:
        text.heading("The gain over time", f"{row['op']} {short_axes(row['params'])}")
        _gain(visit, origin, factors[factors["case"] == row["case"]])


def _factor(unroll: float) -> str:
    return "rolled" if unroll == 1 else f"unroll {unroll:.0f}"


def _say_if_cached(drawn: pd.DataFrame, found: Unrolling) -> None:
    if drawn["cached"].any():
        st.caption(_CACHED)
    elif (drawn[["rolled_gbps", "unrolled_gbps"]] > 1.02 * found.copy_gbps).any(axis=None):
        st.caption(_ABOVE_THE_COPY)


def _totals(largest: pd.DataFrame, found: Unrolling) -> None:
    best = largest.iloc[int(largest["speedup"].argmax())]
    factors = largest["fastest"].value_counts()
    peak = (
        f"of a rated {found.peak_gbps:,.0f} GB/s"
        if found.peak_gbps > 0
        else "a plain large copy, on this device"
    )
    text.tiles(
        Tile(
            "Median speed-up",
            f"{largest['speedup'].median():.2f}x",
            f"over {counted(len(largest), 'kernel')}",
        ),
        Tile(
            "Largest speed-up",
            f"{best['speedup']:.2f}x",
            ", ".join(filter(None, best[["kernel", "variant"]])),
        ),
        Tile(
            "Most often best",
            _factor(factors.index[0]),
            f"in {factors.iloc[0]} of {len(largest)}",
        ),
        Tile("Copy ceiling", f"{found.copy_gbps:,.0f} GB/s" if found.copy_gbps > 0 else "", peak),
    )


def _cases(every: pd.DataFrame, variant: str, origin: Origin) -> "pd.Series[str] | None":
    with text.heading("Best factor for each case", "Click a case for its charts."):
        every = tables.search("cases", every, "case")
        table = every[every["variant"] == variant]
        exported = list(UNROLLING_COLUMNS)
        others = {"Every variant": every[exported]} if len(table) < len(every) else None
        downloads.offer("unrolling", table[exported], others=others)
    table = table.sort_values(["work_bytes", "speedup"], ascending=False)
    cpu = " (CPU)" if origin.testbed.is_cpu else ""
    columns = [
        column.words("Case", table["case"]),
        column.amounts("Bytes moved", table["work_bytes"], BYTES),
        column.rate(f"Rolled{cpu}", table["rolled_gbps"]),
        column.rate(f"Unrolled{cpu}", table["unrolled_gbps"]),
        column.number("At unroll", table["best_unroll"]),
        column.number("Speed-up", table["speedup"], "{:.2f}x"),
        column.Column("Best", table["fastest"], _factor),
        column.percent("Of peak", table["peak_pct"]),
        column.chips("Marks", table["cached"].map({True: "cached"})),
    ]
    row = tables.pick("cases", columns, {"case": table["case"].tolist()}, rows=6)
    return None if row is None else table.iloc[row]


def _gain(visit: Visit, origin: Origin, factors: pd.DataFrame) -> None:
    metric = DEVICE if factors["device_s"].notna().any() else WALL
    by_id = dict(zip(factors["benchmark"].tolist(), factors["unroll"].tolist(), strict=True))
    gains = visit.read(origin.testbed, gain_history, visit.history, origin, by_id, metric)
    if len(gains) < 2:
        text.nothing_here("This takes two runs or more.", "Measure again:", "opwatch collect")
        return
    nights = visit.read(origin.testbed, visit.history.runs.nights, origin)
    since = [stored for stored in nights if stored.run.started_at >= gains["started_at"].min()]
    charts.gain_over_time(gains, environment_changes(since)).draw()
