"""One series as the analysis sees it, for a chart."""

from dataclasses import dataclass, replace
from datetime import datetime

from opwatch.model.finding import Finding
from opwatch.model.metric import Metric
from opwatch.model.result import Result
from opwatch.model.run import Testbed
from opwatch.model.stored import StoredRun


@dataclass(frozen=True, slots=True)
class SeriesPoint:
    stored: StoredRun  # its run says whether it is a re-measurement, or excluded
    result: Result  # under the id that it had then
    value: float | None  # None unless the result is ok
    doubtful: bool  # throttled, power-capped below its usual clock, or on a shared card


@dataclass(frozen=True, slots=True)
class Level:
    """A stretch between steps, with the band that its run-to-run noise fills."""

    first_at: datetime
    last_at: datetime
    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class NumberedFinding:
    incident: int
    finding: Finding


@dataclass(frozen=True, slots=True)
class Series:
    testbed: Testbed
    source: str
    benchmark: str  # today's id
    metric: Metric
    points: tuple[SeriesPoint, ...]  # of the tracked branch, oldest first
    levels: tuple[Level, ...]
    noise: float | None  # None with too little history
    findings: tuple[NumberedFinding, ...]  # in this metric, or of status
    smallest_change: float | None = None  # that it could show today
    flaky: bool = False  # that is far above its threshold
    workload: str = ""

    def last_step(self) -> tuple[Level | None, Level]:
        """The present level, and the one before it if there is one. It must have `levels`."""
        *earlier, now = self.levels
        # A night that was measured again can get a level of its own, and is where the step began.
        for level in earlier[-1:]:
            if level.first_at == level.last_at and now.low <= level.value <= now.high:
                now = replace(now, first_at=earlier.pop().first_at)
        return (earlier[-1] if earlier else None), now
