"""Each benchmark's change between two sides, with an interval and a verdict."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opwatch.analysis.comparison.sides import Noises, Reading, Side
from opwatch.analysis.incidents.statuses import would_cover
from opwatch.analysis.series import passes
from opwatch.model.benchmark import CONTROL_OPS, Benchmark
from opwatch.model.comparison import Basis, Difference, Verdict
from opwatch.model.health import ENOUGH_RUNS
from opwatch.model.metric import CALL_TIMES, PER_STEP, Metric, in_order
from opwatch.model.profile import PROFILE_SOURCES
from opwatch.model.result import Result, Status
from opwatch.model.rules import Rules
from opwatch.model.stored import StoredRun

_Z = 1.96
_MEDIAN_COST = 1.25  # a median's standard error over a mean's
_MOST_RUNS_ADVISED = 30
WIDEST = 10.0  # in the logarithm: it already says nothing, and a wider one can overflow
# A process's samples share its luck with clocks, memory placement and neighbours, so they cannot
# show it. Until other runs do, a change must clear their spread by this factor as well.
_PROCESS_LUCK = 1.75

ResultsOf = Callable[[StoredRun], Mapping[str, Result]]
"""A run's results under today's ids, with their samples."""


@dataclass(frozen=True)
class Judge:
    before: Side
    after: Side
    noises: Noises
    rules: Rules
    results_of: ResultsOf

    def differences(self, globs: Sequence[str] = ()) -> list[Difference]:
        """List those that match `globs`, or all, by verdict and with the largest change first."""
        timelines = [side.observations.timeline for side in (self.before, self.after)]
        every = {benchmark.id: benchmark for own in timelines for benchmark in own.benchmarks}
        metrics = in_order(metric for own in timelines for metric in own.values)
        found = [
            difference
            for _, benchmark in sorted(every.items())
            if (not globs or benchmark.matches(globs)) and not self.rules.is_muted(benchmark)
            for difference in without_echoes(list(self._of_benchmark(benchmark, metrics)))
        ]
        return in_table_order(found)

    def _of_benchmark(self, benchmark: Benchmark, metrics: list[Metric]) -> Iterator[Difference]:
        before, after = self.before, self.after
        old_rows, new_rows = before.rows(benchmark), after.rows(benchmark)
        old_ok = before.observations.ok[old_rows].tolist()
        new_ok = after.observations.ok[new_rows].tolist()
        verdict = None
        if any(old_ok) and new_ok and 2 * sum(new_ok) < len(new_ok) + (not new_ok[-1]):
            verdict = Verdict.BROKEN
        elif any(old_ok) and not new_ok:
            verdict = Verdict.MISSING if _lacks(after, before.run_of(old_rows[-1])) else None
        elif any(new_ok) and old_ok and not any(old_ok):
            was = self.results_of(before.run_of(old_rows[-1])).get(benchmark.id)
            verdict = Verdict.NEW if was and was.status is Status.SKIPPED else Verdict.FIXED
        elif any(new_ok) and not old_ok:
            verdict = Verdict.NEW if _lacks(before, after.run_of(new_rows[-1])) else None
        old, new = before.readings(old_rows), after.readings(new_rows)
        if verdict is None:
            both = (metric for metric in metrics if metric in old and metric in new)
            judged = {
                metric: self._judge(benchmark, metric, old[metric], new[metric]) for metric in both
            }
            yield from _by_totals(judged).values()
            return
        arrived = verdict in (Verdict.NEW, Verdict.FIXED)
        shown = new if arrived else old
        metric = next((metric for metric in metrics if metric in shown), None)
        value = shown[metric].value if metric else None
        yield Difference(
            benchmark,
            verdict,
            len(old_rows),
            len(new_rows),
            metric,
            before=None if arrived else value,
            after=value if arrived else None,
            advisory=benchmark.op in CONTROL_OPS,
            notable=True,
        )

    def _judge(
        self, benchmark: Benchmark, metric: Metric, old: Reading, new: Reading
    ) -> Difference:
        threshold = self.rules.threshold(benchmark, metric)
        basis, error = self._error(benchmark, metric, old, new)
        change = log_ratio(old.value, new.value)
        large, remedy = passes(change, threshold), None
        luck = math.log(_PROCESS_LUCK) if basis is Basis.SAMPLES else 0
        if not large:
            # A small change is no comfort if the interval would hide one of twice the threshold.
            if passes(abs(change) + error, 2 * threshold):
                remedy = _more_runs(basis, error, math.log1p(threshold), old, new)
        elif basis is Basis.NONE or abs(change) <= error + luck:
            remedy = _more_runs(basis, error, abs(change), old, new)
        elif old.doubtful or new.doubtful:
            remedy = "measure again on a GPU that is neither throttled nor shared"
        elif metric in CALL_TIMES and not any(
            _alike(a, b) for a in old.modes() for b in new.modes()
        ):
            remedy = "measure both sides with one timing method, and both gated or both not"
        verdict = Verdict.UNCLEAR if remedy else moved(metric, change) if large else Verdict.SAME
        low = high = None
        if basis in (Basis.HISTORY, Basis.SAMPLES) and old.value:
            width = error + luck * large
            low, high = math.expm1(change - width), math.expm1(change + width)
        gates = self.rules.gates(benchmark, metric)
        return Difference(
            *(benchmark, verdict, old.runs, new.runs, metric, old.value, new.value),
            *(low, high, basis, remedy),
            # Controls tell of the machine. They inform a verdict, and never fail a gate.
            advisory=not gates or benchmark.op in CONTROL_OPS,
            notable=verdict is not Verdict.SAME and (gates or verdict is not Verdict.UNCLEAR),
        )

    def _error(
        self, benchmark: Benchmark, metric: Metric, old: Reading, new: Reading
    ) -> tuple[Basis, float]:
        """Half the width of the 95% interval of the change in the logarithm."""
        if past := self.noises.get((benchmark.id, metric)):
            noise, count = past
            variance = sum((_MEDIAN_COST**2 if s.runs > 2 else 1) / s.runs for s in (old, new))
            # As Student's t would, this allows for the noise being estimated from few runs.
            return Basis.HISTORY, min((_Z + 5 / (count + 1)) * noise * math.sqrt(variance), WIDEST)
        if metric.behaviour.exact:
            return Basis.EXACT, 0.0
        results = (self.results_of(side.last).get(benchmark.id) for side in (old, new))
        if known := [spread for result in results if result and (spread := result.spread(metric))]:
            # Not divided by the number of samples, since they are not independent of each other.
            return Basis.SAMPLES, min(_Z * math.hypot(known[0], known[-1]), WIDEST)
        return Basis.NONE, 0.0


def _by_totals(own: dict[Metric, Difference]) -> dict[Metric, Difference]:
    """In a profile, an op's total for a step is judged, and its mean call only informs."""
    for metric, per_step in PER_STEP.items():
        if (mean := own.get(metric)) and (total := own.get(per_step)):
            own[metric] = replace(mean, advisory=True, notable=False)
            if mean.verdict is Verdict.SAME and total.basis is Basis.NONE and total.remedy:
                # The calls take as long as they did, so their number changed, and that is exact.
                verdict = moved(per_step, total.change or 0)
                own[per_step] = replace(total, verdict=verdict, basis=Basis.EXACT, remedy=None)
    return own


def in_table_order(differences: Iterable[Difference]) -> list[Difference]:
    ranks = {verdict: rank for rank, verdict in enumerate(Verdict)}
    return sorted(differences, key=lambda d: (ranks[d.verdict], -abs(d.change or 0)))


def without_echoes(own: list[Difference]) -> list[Difference]:
    """Wall time and its like are notable only where they say more than the times that they hold."""
    if not any(difference.notable for difference in own[1:]):
        return own
    told: set[Verdict] = set()
    found = []
    for d in own:
        echoes = d.verdict in told or (bool(told) and d.verdict is Verdict.UNCLEAR)
        follows = d.metric is not None and d.metric.behaviour.follows_time
        found.append(replace(d, notable=False) if follows and echoes else d)
        if d.notable and d.metric in CALL_TIMES:
            told.add(d.verdict)
    return found


def log_ratio(before: float, after: float) -> float:
    if before and after:
        return math.log(after / before)
    return math.copysign(2 * WIDEST, after - before) if before or after else 0.0


def moved(metric: Metric, change: float) -> Verdict:
    if metric.worse_sign * change > 0:
        return Verdict.SLOWER if metric.is_duration else Verdict.WORSE
    return Verdict.FASTER if metric.is_duration else Verdict.BETTER


def _lacks(side: Side, holder: StoredRun) -> bool:
    """Whether the side set out to measure what `holder` has. Two files are taken to be alike."""
    scope = holder.run.scope
    return holder.run.source in PROFILE_SOURCES or any(
        would_cover(stored, scope) or (stored.complete and stored.run.scope.is_whole)
        for stored in side.chosen
    )


def _alike(one: tuple[str | None, bool], other: tuple[str | None, bool]) -> bool:
    """A method that was not recorded is not known to differ."""
    return one[1] == other[1] and (one[0] == other[0] or None in (one[0], other[0]))


def _more_runs(basis: Basis, error: float, wanted: float, old: Reading, new: Reading) -> str:
    if basis is not Basis.HISTORY:
        return f"{ENOUGH_RUNS // 2} runs a side would show the run-to-run noise"
    have = 2 / (1 / old.runs + 1 / new.runs)
    needed = max(math.ceil(have * (_MEDIAN_COST * error / wanted) ** 2), math.floor(have) + 1)
    if needed > _MOST_RUNS_ADVISED:
        return "steady the benchmark or the machine, which is too noisy for more runs to help"
    return f"about {needed} runs a side would settle it"
