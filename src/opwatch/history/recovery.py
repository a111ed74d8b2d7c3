"""The nights on either side of an incident's end."""

from collections import Counter
from collections.abc import Sequence

from opwatch.history.runs import Origin, Runs
from opwatch.model.explanation import changes_between
from opwatch.model.finding import Finding, State
from opwatch.model.incident import Incident, Recovery


def read_recovery(runs: Runs, incident: Incident, findings: Sequence[Finding]) -> Recovery | None:
    ends = Counter(finding.recovered_at for finding in findings if finding.recovered_at)
    if incident.state is not State.RECOVERED or not ends:
        return None
    ((ended_at, _),) = ends.most_common(1)
    evidence = runs.with_evidence(runs.of(Origin.of(incident)), runs.rules.of(incident.testbed))
    good = next((s.run for s in evidence if s.run.started_at == ended_at), None)
    during = [s.run for s in evidence if incident.summary.started_at <= s.run.started_at < ended_at]
    if not (good and during):
        return None
    # Another shard may have run on a node with other versions.
    nights = [run for run in during if run.scope.shard == good.scope.shard and not run.remeasured]
    bad = (nights or during)[-1]
    return Recovery(bad, good, changes_between(bad, good))
