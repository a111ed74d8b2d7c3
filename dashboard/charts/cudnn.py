"""Shape by algorithm."""

import pandas as pd

from opwatch.dashboard.charts import spec
from opwatch.dashboard.charts.spec import INK, Chart, amount, layer, tips
from opwatch.dashboard.look import BLUE
from opwatch.model.result import Status
from opwatch.model.units import format_change, format_time
from opwatch.reports.tables.cases import short_axes

_ROW_PX = 26


def algorithm_grid(timings: pd.DataFrame) -> Chart:
    """A cell for each case and algorithm of one op, with a frame around the heuristic's pick."""
    behind = timings["time_s"] / timings["fastest_s"] - 1
    lag = behind.map(format_change, na_action="ignore").astype(object).mask(behind == 0, "fastest")
    absent = timings["status"].mask(timings["status"] == Status.SKIPPED, "-")
    time = timings["time_s"].map(format_time)
    cells = timings[["algorithm", "picked"]].assign(
        case=timings["params"].map(short_axes),
        nearness=(1 / (1 + behind) ** 3).fillna(0),
        label=(time + "  ·  " + lag).fillna(absent),
        short=lag.fillna(absent),
        time=time.where(time != "", timings["reason"]).fillna(""),
    )
    cells = spec.labelled(cells, "case", 72)
    roomy = cells["algorithm"].nunique() <= 4
    across: spec.Spec = {"orient": "top", "labelAngle": 0, "labelOverlap": False, "labelLimit": 0}
    if not roomy:
        # One word a line, running down from the top of the margin.
        across |= {
            "labelExpr": "split(datum.label, '_')",
            "labelBaseline": "top",
            "labelPadding": 48,
        }
    position = {
        "x": spec.name("algorithm", title=None, axis=across, scale={"paddingInner": 0.03}),
        "y": spec.rows("case", scale={"paddingInner": 0.12}),
    }
    tooltip = tips(full="Case", algorithm="Algorithm", time="Time", short="Against the fastest")
    shade = amount("nearness", scale={"domain": [0, 1], "range": [0.04, 0.5]}, legend=None)
    frame = {"type": "rect", "filled": False, "stroke": INK, "strokeWidth": 1.8, "cornerRadius": 3}
    fill = {"type": "rect", "color": BLUE, "cornerRadius": 3}
    words = spec.name("label" if roomy else "short")
    layers = [
        layer("cells", fill, opacity=shade, tooltip=tooltip, **position),
        layer("cells", {"type": "text", "fontSize": 12}, text=words, tooltip=tooltip, **position),
        layer("cells", frame, "datum.picked", **position),
    ]
    height = (40 if roomy else 70) + _ROW_PX * cells["case"].nunique()
    return Chart("Each algorithm's time for each case", layers, {"cells": cells}, height)
