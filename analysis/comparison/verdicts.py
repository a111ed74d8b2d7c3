"""Each benchmark's change between two sides, with an interval and a verdict."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap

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


@dataclass(frozen=True, slots=True)
class _Series:
    """One metric of every benchmark, by id. A suite is judged with no look-up by metric."""

    metric: Metric
    old: Mapping[str, Reading]
    new: Mapping[str, Reading]
    noises: Mapping[str, tuple[float, int]]
    # The threshold and whether it gates, unless some benchmarks have rules of their own.
    limits: tuple[float, bool] | None


@dataclass(frozen=True)
class Judge:
    before: Side
    after: Side
    noises: Noises
    rules: Rules
    results_of: ResultsOf

    def differences(self, globs: Sequence[str] = ()) -> list[Difference]:
        """List those that match `globs`, or all, by verdict and with the largest change first."""
        old, new, noises = self.before.readings, self.after.readings, self.noises
        every = [
            _Series(
                *(metric, old.get(metric, {}), new.get(metric, {}), noises.get(metric, {})),
                None if self.rules.overrides else self._limits(Benchmark(""), metric),
            )
            for metric in in_order([*old, *new])
        ]
        has_totals = any(metric in new for metric in PER_STEP.values())
        found = []
        for name, benchmark in sorted((self.before.benchmarks | self.after.benchmarks).items()):
            if (globs and not benchmark.matches(globs)) or self.rules.is_muted(benchmark):
                continue
            if verdict := self._status(name):
                found.append(self._unjudged(name, benchmark, verdict, every))
                continue
            own = [
                self._judge(name, benchmark, s) for s in every if name in s.old and name in s.new
            ]
            found += without_echoes(_by_totals(own) if has_totals else own)
        return in_table_order(found)

    def _limits(self, benchmark: Benchmark, metric: Metric) -> tuple[float, bool]:
        return self.rules.threshold(benchmark, metric), self.rules.gates(benchmark, metric)

    def _status(self, name: str) -> Verdict | None:
        """The verdict on a benchmark that came, went, broke or was mended."""
        before, after = self.before, self.after
        old_ok, new_ok = before.worked(name), after.worked(name)
        if any(old_ok) and new_ok:
            return Verdict.BROKEN if 2 * sum(new_ok) < len(new_ok) + (not new_ok[-1]) else None
        if any(old_ok):
            return Verdict.MISSING if _lacks(after, before.last_run(name)) else None
        if any(new_ok) and old_ok:
            was = self.results_of(before.last_run(name)).get(name)
            return Verdict.NEW if was and was.status is Status.SKIPPED else Verdict.FIXED
        return Verdict.NEW if any(new_ok) and _lacks(before, after.last_run(name)) else None

    def _unjudged(
        self, name: str, benchmark: Benchmark, verdict: Verdict, every: Sequence[_Series]
    ) -> Difference:
        """It has the first value of the side on which it works."""
        arrived = verdict in (Verdict.NEW, Verdict.FIXED)
        sides = ((series.metric, series.new if arrived else series.old) for series in every)
        metric, value = next(
            ((m, own[name].value) for m, own in sides if name in own), (None, None)
        )
        return Difference(
            benchmark,
            verdict,
            len(self.before.worked(name)),
            len(self.after.worked(name)),
            metric,
            before=None if arrived else value,
            after=value if arrived else None,
            advisory=benchmark.op in CONTROL_OPS,
            notable=True,
        )

    def _judge(self, name: str, benchmark: Benchmark, series: _Series) -> Difference:
        metric, old, new = series.metric, series.old[name], series.new[name]
        threshold, gates = series.limits or self._limits(benchmark, metric)
        basis, error = self._error(name, series, old, new)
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
            starmap(
                _alike, product(self.before.modes(name, metric), self.after.modes(name, metric))
            )
        ):
            remedy = "measure both sides with one timing method, and both gated or both not"
        verdict = Verdict.UNCLEAR if remedy else moved(metric, change) if large else Verdict.SAME
        low = high = None
        if basis in (Basis.HISTORY, Basis.SAMPLES) and old.value:
            width = error + luck * large
            low, high = math.expm1(change - width), math.expm1(change + width)
        return Difference(
            *(benchmark, verdict, old.runs, new.runs, metric, old.value, new.value),
            *(low, high, basis, remedy),
            # Controls tell of the machine. They inform a verdict, and never fail a gate.
            advisory=not gates or benchmark.op in CONTROL_OPS,
            notable=verdict is not Verdict.SAME and (gates or verdict is not Verdict.UNCLEAR),
        )

    def _error(self, name: str, series: _Series, old: Reading, new: Reading) -> tuple[Basis, float]:
        """Half the width of the 95% interval of the change in the logarithm."""
        metric = series.metric
        if past := series.noises.get(name):
            noise, count = past
            variance = _variance(old.runs) + _variance(new.runs)
            # As Student's t would, this allows for the noise being estimated from few runs.
            return Basis.HISTORY, min((_Z + 5 / (count + 1)) * noise * math.sqrt(variance), WIDEST)
        if metric.behaviour.exact:
            return Basis.EXACT, 0.0
        lasts = (side.last_run(name, metric) for side in (self.before, self.after))
        results = (self.results_of(stored).get(name) for stored in lasts)
        if known := [spread for result in results if result and (spread := result.spread(metric))]:
            # Not divided by the number of samples, since they are not independent of each other.
            return Basis.SAMPLES, min(_Z * math.hypot(known[0], known[-1]), WIDEST)
        return Basis.NONE, 0.0


def _variance(runs: int) -> float:
    """That of the median of so many runs, over that of one."""
    return (_MEDIAN_COST**2 if runs > 2 else 1) / runs


def _by_totals(differences: list[Difference]) -> list[Difference]:
    """In a profile, an op's total for a step is judged, and its mean call only informs."""
    own = {difference.metric: difference for difference in differences}
    for metric, per_step in PER_STEP.items():
        if (mean := own.get(metric)) and (total := own.get(per_step)):
            own[metric] = replace(mean, advisory=True, notable=False)
            if mean.verdict is Verdict.SAME and total.basis is Basis.NONE and total.remedy:
                # The calls take as long as they did, so their number changed, and that is exact.
                verdict = moved(per_step, total.change or 0)
                own[per_step] = replace(total, verdict=verdict, basis=Basis.EXACT, remedy=None)
    return list(own.values())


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
