"""Where one run's time goes."""

import pandas as pd

from opwatch.dashboard.charts import spec
from opwatch.dashboard.charts.spec import Chart, amount, keyed, layer, logarithmic, tips
from opwatch.dashboard.look import AMBER, BLUE, GREEN, GREY
from opwatch.model.metric import Metric
from opwatch.model.units import format_time
from opwatch.reports.tables.roofline import Ceilings

TOP_OPS = 10
MOST_POINTS = 400
_HEIGHT = 370
_BOUND_COLOURS = {"memory": BLUE, "compute": GREEN, "launch": AMBER, "unknown": GREY}
_BOUND_SHAPES = {"memory": "circle", "compute": "square", "launch": "triangle", "unknown": "cross"}
_DOT = {"type": "point", "filled": True, "size": 55, "opacity": 0.8}
_GUIDE = {"type": "line", "color": GREY, "strokeWidth": 1.2, "strokeDash": [5, 4], "clip": True}


def top_ops(table: pd.DataFrame, by: Metric, label: str) -> Chart:
    """One time alone: a host that waits for seconds would leave no room for the device's bars."""
    totals_s = table[f"total_{by}_us"] / 1e6
    top_s = totals_s.dropna().nlargest(TOP_OPS)
    times = top_s.map(format_time)
    bars = table.loc[top_s.index, ["op"]].assign(
        seconds=top_s, note=times + spec.spelled(top_s / totals_s.sum(), " ({:.1%})")
    )
    scale = {"domain": [0, float(top_s.max()) * 1.4], "nice": False}
    axis = spec.time_axis(f"{label}, in total", grid=True, tickCount=4)
    position = {
        "y": spec.rows("op", scale={"paddingInner": 0.3}),
        "x": amount("seconds", axis=axis, scale=scale),
    }
    bar = {"type": "bar", "color": spec.metric_colour(by)}
    layers = [
        layer("bars", bar, tooltip=tips(full="Op", note="Total"), **position),
        layer(
            "bars", {"type": "text", "align": "left", "dx": 4}, text=spec.name("note"), **position
        ),
    ]
    tables = {"bars": spec.labelled(bars, "op", 44)}
    return Chart("The ops with the largest share of time", layers, tables, 70 + 30 * len(bars))


def device_against_host(table: pd.DataFrame) -> Chart:
    """Plot the ops that have both a device and a host time."""
    top = table.head(MOST_POINTS)
    dots = pd.DataFrame(
        {
            "op": top["op"],
            "device_s": top["total_device_us"] / 1e6,
            "host_s": top["total_host_us"] / 1e6,
            "bound": _bounds(top),
        }
    )
    dots["device"], dots["host"] = (dots[f"{m}_s"].map(format_time) for m in ("device", "host"))
    both = dots[["device_s", "host_s"]].to_numpy()
    ticks = spec.decades(both.min(), both.max())
    ends = [ticks[0], ticks[-1]]
    position = {
        "x": logarithmic("device_s", ticks, spec.time_axis("Total device time")),
        "y": logarithmic("host_s", ticks, spec.time_axis("Total host time")),
    }
    tooltip = tips(op="Op", device="Device", host="Host", bound="Bound")
    layers = [
        layer("equal", _GUIDE, **position),
        layer("dots", _DOT, tooltip=tooltip, **position, **_by_bound(dots)),
    ]
    tables = {"dots": dots, "equal": pd.DataFrame({"device_s": ends, "host_s": ends})}
    return Chart("Each op's host time against its device time", layers, tables, _HEIGHT)


def roofline(placed: pd.DataFrame, roof: Ceilings) -> Chart:
    """Plot the measurements that have both a bandwidth and a FLOP rate."""
    top = placed.nlargest(MOST_POINTS, "time_s")
    dots = pd.DataFrame(
        {
            "benchmark": top["benchmark"],
            "intensity": top["flops_per_s"] / top["bytes_per_s"],
            "flops": top["flops_per_s"],
            "rate": spec.spelled(top["flops_per_s"] / 1e9, "{:,.1f} GFLOP/s"),
            "bandwidth": spec.spelled(top["bytes_per_s"] / 1e9, "{:,.1f} GB/s"),
            "bound": _bounds(top),
        }
    )
    slope, flat = roof.copy_bytes_per_s, roof.gemm_flops_per_s
    across = spec.decades(dots["intensity"].min(), dots["intensity"].max())
    up = spec.decades(dots["flops"].min(), pd.Series([*dots["flops"], flat]).max())
    corners = [across[0], flat / slope, max(across[-1], flat / slope)]
    roof_line = pd.DataFrame({"intensity": corners, "flops": [corners[0] * slope, flat, flat]})
    position = {
        "x": logarithmic("intensity", across, {"title": "FLOPs per byte", "format": "~r"}),
        "y": logarithmic(
            "flops", up, {"title": "FLOP/s", "labelExpr": spec.unit_labels(spec.FLOP_UNITS)}
        ),
    }
    tooltip = tips(benchmark="Benchmark", rate="Rate", bandwidth="Bandwidth", bound="Bound")
    layers = [
        layer("roof", _GUIDE, **position),
        layer("dots", _DOT, tooltip=tooltip, **position, **_by_bound(dots)),
    ]
    return Chart("Roofline", layers, {"dots": dots, "roof": roof_line.dropna()}, _HEIGHT)


def _bounds(table: pd.DataFrame) -> "pd.Series[str]":
    return table["bound"].where(table["bound"].isin(list(_BOUND_COLOURS)), "unknown")


def _by_bound(dots: pd.DataFrame) -> dict[str, spec.Spec]:
    present = [bound for bound in _BOUND_COLOURS if (dots["bound"] == bound).any()]
    legend = {
        "title": None,
        "labelExpr": "datum.label + (datum.label == 'unknown' ? '' : '-bound')",
    }
    return {
        channel: keyed(
            "bound",
            {bound: styles[bound] for bound in present},
            legend=None if present == ["unknown"] else legend,
        )
        for channel, styles in {"color": _BOUND_COLOURS, "shape": _BOUND_SHAPES}.items()
    }
