"""Compare: what differs between any two runs, dates or versions?"""

from collections.abc import Sequence

import streamlit as st

from opwatch.dashboard import text, url
from opwatch.dashboard.views import differences
from opwatch.dashboard.visit import Visit
from opwatch.history.comparing import compare
from opwatch.history.runs import Origin
from opwatch.model.comparison import Comparison
from opwatch.model.errors import BadInput
from opwatch.model.stored import StoredRun
from opwatch.model.units import counted, format_instant, listed
from opwatch.reports.text.differences import controls_line

_FORMS = "Choose or type: a run's id, latest, latest~1, a date, or a field such as cudnn=9.18.1."
_DATES_OFFERED = 60
_EVERY = ""


def draw(visit: Visit) -> None:
    latest = visit.read(None, visit.history.runs.latest)
    names = {name: name for name in sorted({stored.run.testbed.name for stored in latest})}
    text.title("Compare", "Two runs, dates or versions. Each testbed is compared with itself.")
    with st.container(horizontal=True):
        # Runs named in the URL say where they ran, so only the bare page needs a default.
        named = url.get("before") or url.get("after")
        default = _EVERY if named else latest[-1].run.testbed.name
        testbed = url.one_of("testbed", {_EVERY: ""} | names, default)
        url.select("Testbed", "testbed", {_EVERY: "All testbeds"} | names, testbed)
        own = [stored for stored in latest if testbed in (_EVERY, stored.run.testbed.name)]
        origin = Origin.of(own[-1])
        offered = _references(visit.read(origin.testbed, visit.history.runs.nights, origin))
        before = url.suggest("Before", "before", offered, "latest~1", _FORMS)
        after = url.suggest("After", "after", offered, "latest", _FORMS)
        url.pin(testbed=testbed, before=before, after=after)
    about = origin.testbed if testbed and len(own) == 1 else None
    try:
        with st.spinner("Comparing"):
            comparisons = visit.read(
                about, compare, visit.history.measured, before, after, testbed or None
            )
    except BadInput as error:
        text.nothing_here(
            "Nothing to compare.", str(error), *([] if named else ["opwatch collect"])
        )
        return
    differences.draw(visit, comparisons, "compare", _context(comparisons))


def _references(nights: Sequence[StoredRun]) -> list[str]:
    runs = [stored.run for stored in reversed(nights)]
    versions = [
        f"{field}={run.environment[field]}"
        for field in ("cudnn", "cuda", "driver")
        for run in runs
        if field in run.environment
    ]
    dates = [f"{run.started_at:%Y-%m-%d}" for run in runs[:_DATES_OFFERED]]
    return ["latest", "latest~1", *versions, *dates]


def _context(comparisons: Sequence[Comparison]) -> dict[str, str]:
    def side(runs: Sequence[StoredRun]) -> str:
        first, last = runs[0].run, runs[-1].run
        if len(runs) == 1:
            return f"{format_instant(first.started_at)}, run {first.id}"
        days = f"{first.started_at:%Y-%m-%d} to {last.started_at:%Y-%m-%d}"
        return f"{counted(len(runs), 'run')}, {days}"

    if len(comparisons) > 1:
        return {"Testbeds": listed(list(dict.fromkeys(each.place for each in comparisons)))}
    (only,) = comparisons
    return {
        "Testbed": only.place,
        "Before": side(only.before),
        "After": side(only.after),
        "What changed": differences.describe_changes(only.changes) or "Nothing that was recorded",
        "Controls": controls_line(only),
    }
