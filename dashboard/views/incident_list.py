"""Incidents in brief: as cards, and as a table of them all."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from opwatch.dashboard import tables, text, url
from opwatch.dashboard.pages import Page, link, open_page
from opwatch.dashboard.views.decisions import PAST
from opwatch.dashboard.visit import Visit
from opwatch.history.tables.findings import findings_table, incidents_table
from opwatch.model import headline
from opwatch.model.finding import Kind, State
from opwatch.model.incident import Incident
from opwatch.model.run import OWN_SOURCE, place_name
from opwatch.model.units import format_time

_KIND_TONES: dict[Kind, text.Tone] = {
    Kind.BROKEN: "bad",
    Kind.REGRESSION: "bad",
    Kind.MISSING: "warn",
    Kind.IMPROVEMENT: "good",
}
_STATE_TONES: dict[State, text.Tone] = {State.SUSPECT: "warn", State.RECOVERED: "good"}


def pills(incident: Incident) -> text.Html:
    tone = _KIND_TONES[incident.kind] if incident.state.is_open else "plain"
    marks = [
        text.pill(incident.kind.capitalize(), tone),
        text.pill(incident.state.capitalize(), _STATE_TONES.get(incident.state, "plain")),
    ]
    if incident.decision:
        marks.append(text.pill(PAST[incident.decision.choice], "info"))
    if incident.outgrown or incident.unseen:
        marks.append(text.pill("Has grown since", "warn"))
    if incident.summary.worst.advisory:
        marks.append(text.pill("Advisory"))
    if incident.is_preview:
        marks.append(text.pill("Preview", "warn"))
    return text.join(marks)


def particulars(incident: Incident) -> text.Html:
    summary = incident.summary
    lost = format_time(abs(summary.lost_s)) if summary.lost_s else ""
    span = "step" if summary.worst.is_of_a_step else "run"
    return text.dotted(
        text.tag("b", place_name(incident.testbed, incident.workload)),
        "" if incident.source == OWN_SOURCE else incident.source,
        lost and f"{lost} {'lost' if summary.lost_s > 0 else 'won'} in each {span}",
        "simulated" if summary.simulated else "",
    )


def cause(incident: Incident) -> text.Html:
    words = headline.cause(incident.summary, incident.attributions)
    return text.muted(words and f"{words[0].upper()}{words[1:]}.")


def cards(incidents: Sequence[Incident], most: int, group: str) -> None:
    for incident in incidents[:most]:
        with st.container(
            border=True,
            key=f"card-{group}-{incident.number}",
            horizontal=True,
            wrap=False,
            vertical_alignment="center",
        ):
            text.write(
                text.muted(pills(incident), " ", particulars(incident)),
                text.tag("p", headline.story(incident), style="story"),
                cause(incident),
            )
            link(Page.INCIDENT, f"Incident {incident.number}", number=str(incident.number))
    if len(incidents) > most:
        link(Page.INCIDENT, f"And {len(incidents) - most:,} more")


def draw(visit: Visit) -> None:
    every = incidents_table(visit.history.incidents.ranked())
    top = text.title_row()
    with top.words:
        text.title("Incidents", "Findings that began together. Open ones first, by time lost.")
    if every.empty:
        text.nothing_here(
            "Nothing has stepped, broken or gone missing so far.",
            "It takes six runs on a testbed to confirm a step. Have cron add one each night:",
            "opwatch nightly",
        )
        return
    with top.controls:
        searched = every["testbed"].astype(str) + " " + every["story"] + " " + every["cause"]
        table = tables.matching(
            every.assign(words=searched), "words", url.search("Search incidents")
        )
        tables.download("incidents", table.drop(columns="words"))
        tables.download(
            "findings",
            lambda: findings_table(visit.history.incidents, visit.history.runs),
            "All findings",
        )
    marks = [
        [word for word in (kind, state, decision) if word]
        for kind, state, decision in table[["kind", "state", "decision"]].fillna("").to_numpy()
    ]
    columns = [
        tables.number("No.", table["incident"], "%d"),
        tables.chips("State", pd.Series(marks, table.index, dtype=object)),
        tables.words("Testbed", table["testbed"], widest=130),
        tables.times("Time lost", table["lost_us"].astype(float) / 1e6),
        tables.words("Story", table["story"], widest=560),
        tables.words("Cause", table["cause"], widest=260),
    ]
    if (row := tables.clicked("incidents", columns, rows=18)) is not None:
        open_page(Page.INCIDENT, number=str(table["incident"].iloc[row]))
    st.caption("Click an incident to open it.")
