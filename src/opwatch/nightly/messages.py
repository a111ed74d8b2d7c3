"""What people are told without asking: incidents, recoveries, and testbeds in trouble."""

from collections.abc import Iterator
from datetime import UTC, datetime
from uuid import uuid4

from opwatch.history.health import read_health
from opwatch.history.history import History
from opwatch.model.finding import Kind, State
from opwatch.model.incident import Incident
from opwatch.model.profile import PROFILE_SOURCES
from opwatch.model.run import OWN_SOURCE, Testbed
from opwatch.model.stored import RunFilter
from opwatch.nightly.delivery import Message
from opwatch.reports.text.check import all_clear_text, incident_text
from opwatch.reports.text.stories import health_notes


def news(history: History, testbed: Testbed | None = None) -> list[Message]:
    """The incidents of one testbed, or of all that `nightly` writes; and every one in doubt.

    Imported histories send nothing, or years of old incidents would arrive at once. The profiles of
    a named workload do, since `import` is the only way that their nights arrive.
    """
    if testbed:
        watched = {testbed}
    else:
        watched = {s.run.testbed for s in history.runs.latest(RunFilter(nightly=True))}

    def is_watched(incident: Incident) -> bool:
        if incident.workload and incident.source in PROFILE_SOURCES:
            return True
        return incident.testbed in watched and incident.source == OWN_SOURCE

    incidents = [
        incident
        for incident in history.incidents.ranked(testbed and testbed.name, cleared=True)
        if is_watched(incident)
        and incident.kind is not Kind.IMPROVEMENT
        and not (incident.summary.worst.advisory or incident.is_preview)
    ]
    return [*_about_incidents(history, incidents), *_about_testbeds(history)]


def failure(history: History, cause: str) -> Message:
    """This is sent once for each stretch of failed nights, being named for the last good one."""
    name = history.settings.testbed
    return Message(
        event=f"failed {name} after {_last_finished(history, name)}",
        title=f"opwatch: the nightly run on {name} failed",
        body=f"{cause}\n{history.settings.dashboard_url}/",
    )


def trial(history: History) -> Message:
    body = f"Messages from {history.settings.testbed} reach you.\n{history.settings.dashboard_url}/"
    return Message(f"test {uuid4()}", "opwatch: a test message", body, good_news=True)


def _about_incidents(history: History, incidents: list[Incident]) -> Iterator[Message]:
    # Most incidents are long over, and it would take a while to tell each one's story.
    heard = history.ledger.sent()
    for incident in incidents:
        number = incident.number
        of = f" of {incident.workload}" if incident.workload else ""
        title = f"opwatch: incident {number}{of} on {incident.testbed.name} is {incident.state}"
        link = history.incidents.url(number)
        # Each undoes the other: an incident comes back when its run is restored, for one.
        confirmed, over = f"incident {number} confirmed", f"incident {number} over"
        if incident.is_open and incident.state is State.CONFIRMED:
            body = f"{incident_text(history.incidents.detail(number))}\n{link}"
            if incident.decision and (incident.unseen or incident.outgrown):
                again = f"incident {number} reopened after {incident.decision.at.isoformat()}"
                yield Message(again, f"{title} again", body, follows=confirmed)
            yield Message(confirmed, title, body, undoes=over)
        elif not incident.state.is_open and confirmed in heard:
            body = f"{all_clear_text(*history.incidents.details([incident]))}\n{link}"
            yield Message(over, title, body, good_news=True, follows=confirmed, undoes=confirmed)


def _about_testbeds(history: History) -> Iterator[Message]:
    for health in read_health(history):
        if health.is_trusted:
            continue
        testbed = health.testbed
        event = f"stale {testbed} after {_last_finished(history, testbed.name, testbed.model)}"
        if not health.stale:
            # It stays blind night after night, and is news once a week.
            event = f"blind {testbed} in {datetime.now(UTC):%G-%V}"
        yield Message(
            event=event,
            title=f"opwatch: {testbed} {'is stale' if health.stale else 'cannot be judged'}",
            body="\n".join([*health_notes(health), f"{history.settings.dashboard_url}/"]),
        )


def _last_finished(history: History, name: str, model: str | None = None) -> str:
    nights = history.runs.matching(RunFilter(name, model, nightly=True, remeasured=False))
    return next(
        (stored.run.id for stored in reversed(history.runs.dated(nights)) if stored.complete),
        "none",
    )
