"""The nights on either side of an incident's end."""

from collections import Counter
from collections.abc import Sequence

from opwatch.history.measured import Measured
from opwatch.history.runs import Origin
from opwatch.model.explanation import changes_between
from opwatch.model.finding import Finding, State
from opwatch.model.incident import Incident, Recovery


def read_recovery(
    measured: Measured, incident: Incident, findings: Sequence[Finding]
) -> Recovery | None:
    ends = Counter(finding.recovered_at for finding in findings if finding.recovered_at)
    if incident.state is not State.RECOVERED or not ends:
        return None
    ((ended_at, _),) = ends.most_common(1)
    runs, origin = measured.runs, Origin.of(incident)
    evidence = runs.with_evidence(runs.of(origin), runs.rules.of(incident.testbed))
    good = next((s.run for s in evidence if s.run.started_at == ended_at), None)
    during = [s.run for s in evidence if incident.summary.started_at <= s.run.started_at < ended_at]
    if not (good and during):
        return None
    # A run in between, of another shard or of a few benchmarks, may have had the new versions.
    name = next(finding.benchmark.id for finding in findings if finding.recovered_at == ended_at)
    had_it = {point.stored.run.id for point in measured.points(origin, [name])}
    alike = [run for run in during if run.scope == good.scope]  # a missing one was in none
    nights = [run for run in during if run.id in had_it and not run.remeasured]
    bad = (nights or alike or during)[-1]
    return Recovery(bad, good, changes_between(bad, good))
