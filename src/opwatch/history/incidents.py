"""Incidents as everything else reads them: up to date, with their decisions, and ranked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from opwatch.db.database import Database
from opwatch.db.decisions import read_decisions
from opwatch.db.incidents import (
    read_confirmed,
    read_covered,
    read_explanations,
    read_findings,
    read_incidents,
)
from opwatch.history.analyses import Analyses, Preview
from opwatch.history.measured import Measured
from opwatch.history.profiles import incident_diff
from opwatch.history.recovery import read_recovery
from opwatch.model.derived import DerivedIncident
from opwatch.model.errors import BadInput
from opwatch.model.explanation import Explanation
from opwatch.model.finding import Finding, Kind, State
from opwatch.model.incident import (
    PREVIEW_NUMBERS,
    Incident,
    IncidentDetail,
    count_unseen,
    findings_seen,
)
from opwatch.model.run import OWN_SOURCE, Testbed
from opwatch.model.stored import StoredTestbed

ONLY_A_PREVIEW = "Such a number is of a preview: `opwatch rules apply` stores what your rules find."


class Incidents:
    def __init__(
        self, database: Database, measured: Measured, analyses: Analyses, dashboard_url: str
    ) -> None:
        self._dashboard_url = dashboard_url
        self._database = database
        self._measured, self._analyses = measured, analyses
        self._runs, self._rules = measured.runs, measured.rules

    def url(self, number: int) -> str:
        """The address of its page."""
        return f"{self._dashboard_url}/incident?number={number}"

    def ranked(
        self,
        testbed: str | Testbed | None = None,
        since: datetime | None = None,
        cleared: bool = False,
    ) -> list[Incident]:
        """List those that began at or after `since`. Open ones come first, by the time lost."""
        testbeds = self._runs.testbeds(testbed)
        found = self.under(testbeds, self._analyses.refresh(testbeds), cleared)
        return sorted(
            (i for i in found if since is None or i.summary.started_at >= since), key=_rank
        )

    def find(self, number: int) -> Incident:
        home = {incident.testbed for incident in read_incidents(self._database, number=number)}
        testbeds = [
            stored
            for stored in self._runs.testbeds()
            if stored.testbed in home or stored.key == number // PREVIEW_NUMBERS
        ]
        if not testbeds:  # it may be in an analysis that is still to be done
            testbeds = self._runs.testbeds()
        previews = self._analyses.refresh(testbeds)
        for incident in self.under(testbeds, previews, number=None if previews else number):
            if incident.number == number:
                return incident
        hint = (
            ONLY_A_PREVIEW if number >= PREVIEW_NUMBERS else "`opwatch check` lists the open ones."
        )
        raise BadInput(f"There is no incident {number}.", hint)

    def under(
        self,
        testbeds: Sequence[StoredTestbed],
        previews: Mapping[Testbed, Preview],
        cleared: bool = True,
        number: int | None = None,
    ) -> list[Incident]:
        """These testbeds' incidents as stored, or as a preview has them, with their decisions."""
        keys = [stored.key for stored in testbeds]
        kept = read_incidents(self._database, keys, number, cleared or bool(previews))
        by_number = {incident.number: incident for incident in kept}
        found = {i.number: _cleared(i) if i.testbed in previews else i for i in kept}
        for stored in testbeds:
            if preview := previews.get(stored.testbed):
                for own, derived in preview.incidents.items():
                    fresh = Incident(
                        own,
                        stored.testbed,
                        derived.source,
                        derived.summary,
                        workload=derived.workload,
                    )
                    like = by_number.get(preview.decided_as[own], fresh)
                    found[own] = replace(
                        like, number=own, summary=derived.summary, retired=stored.retired
                    )
        for own, unseen in self._unseen(found.values(), previews).items():
            found[own] = replace(found[own], unseen=unseen)
        return [i for i in found.values() if cleared or i.state is not State.CLEARED]

    def findings(
        self, incidents: Sequence[Incident], benchmark: str | None = None
    ) -> dict[int, Sequence[Finding]]:
        """Map each incident to its findings, the open ones first and the worst of them first."""
        stored = read_findings(self._database, [i.number for i in incidents], benchmark)
        found: dict[int, Sequence[Finding]] = {}
        for incident, derived in self._previewed(incidents):
            own = derived.findings if derived else stored[incident.number]
            if incident.state is State.CLEARED:
                own = [replace(finding, state=State.CLEARED) for finding in own]
            found[incident.number] = [f for f in own if benchmark in (None, f.benchmark.id)]
        return found

    def explanations(self, incidents: Sequence[Incident]) -> dict[int, Explanation]:
        stored = read_explanations(self._database, [incident.number for incident in incidents])
        return stored | {i.number: own.explanation for i, own in self._previewed(incidents) if own}

    def detail(self, number: int) -> IncidentDetail:
        (detail,) = self.details([self.find(number)])
        return detail

    def details(self, incidents: Sequence[Incident]) -> list[IncidentDetail]:
        if not incidents:
            return []
        # Not at the top: a `check` with nothing to tell should not wait for NumPy.
        from opwatch.history.peers import read_peers

        explanations, findings = self.explanations(incidents), self.findings(incidents)
        return [
            IncidentDetail(
                incident,
                explanations[number],
                tuple(findings[number]),
                tuple(read_decisions(self._database, incident=number)),
                read_peers(self._measured, incident, explanations[number], findings[number]),
                diff=incident_diff(self._measured, explanations[number], incident.summary.worst),
                recovery=read_recovery(self._measured, incident, findings[number]),
            )
            for incident, number in ((incident, incident.number) for incident in incidents)
        ]

    def suspects(self, testbed: Testbed, source: str = OWN_SOURCE) -> list[str]:
        """The ids that a re-measurement would settle, the most urgent first.

        Breakages and regressions lead, by time lost. Then come regressions that look recovered,
        and last improvements.
        """
        incidents = [i for i in self.ranked(testbed) if i.source == source and i.state.is_open]
        unsettled = [
            finding
            for findings in self.findings(incidents).values()
            for finding in findings
            if not (finding.kind is Kind.MISSING or finding.advisory)
            and (finding.state is State.SUSPECT or finding.recovering)
        ]
        kinds = list(Kind)
        unsettled.sort(key=lambda f: (kinds.index(f.kind), f.recovering, -abs(f.lost_s), -f.size))
        return list(dict.fromkeys(finding.benchmark.id for finding in unsettled))

    def _previewed(
        self, incidents: Sequence[Incident]
    ) -> Iterable[tuple[Incident, DerivedIncident | None]]:
        for incident in incidents:
            preview = self._analyses.in_use.get(incident.testbed)
            yield incident, preview.incidents.get(incident.number) if preview else None

    def _unseen(
        self, incidents: Iterable[Incident], previews: Mapping[Testbed, Preview]
    ) -> dict[int, int]:
        """For each settled incident, how many benchmarks have joined it since the decision."""
        settled = [i for i in incidents if i.is_settled and i.state is State.CONFIRMED]
        if not settled:
            return {}
        decided_as = {k: v for preview in previews.values() for k, v in preview.decided_as.items()}
        numbers = [decided_as.get(incident.number, incident.number) for incident in settled]
        covered = read_covered(self._database, numbers)
        confirmed, rules = read_confirmed(self._database, numbers), self._rules.by_testbed()
        found = {}
        for incident, number in zip(settled, numbers, strict=True):
            now, in_force = confirmed[number], rules[incident.testbed]
            if preview := previews.get(incident.testbed):
                own = preview.incidents[incident.number].findings
                now = findings_seen(f for f in own if f.state is State.CONFIRMED)
                in_force = preview.rules
            found[incident.number] = count_unseen(now, covered.get(number, now), in_force)
        return found


def _cleared(incident: Incident) -> Incident:
    return replace(incident, summary=replace(incident.summary, state=State.CLEARED))


def _rank(incident: Incident) -> tuple[bool, bool, int, int, float, int]:
    summary, kind = incident.summary, list(Kind).index(incident.kind)
    quiet = not incident.is_open, summary.worst.advisory
    return *quiet, incident.state.rank, kind, -abs(summary.lost_s), incident.number
