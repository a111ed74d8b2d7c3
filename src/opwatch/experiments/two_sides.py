"""`ab`: one match between two sides, as an experiment."""

import secrets
import time
from datetime import UTC, datetime, timedelta

from opwatch.analysis.comparison.paired import FEWEST_PAIRS
from opwatch.experiments.match import Match, Setting
from opwatch.experiments.side_names import Side
from opwatch.model.experiment import Experiment


def compare_sides(
    setting: Setting, before: Side, after: Side, budget_s: float | None
) -> Experiment:
    """The budget is for measuring. It starts once both sides are installed and built."""
    started = time.monotonic()
    match = Match(setting, before, after)
    match.settle(budget_s, FEWEST_PAIRS, is_strict=budget_s is not None)
    return as_experiment(setting, match, before, after, time.monotonic() - started)


def as_experiment(
    setting: Setting, match: Match, before: Side, after: Side, elapsed_s: float
) -> Experiment:
    request = setting.request
    named = {"commit": request.commit, "branch": request.branch}
    return Experiment(
        secrets.token_hex(8),
        match.testbed,
        datetime.now(UTC) - timedelta(seconds=elapsed_s),
        str(before),
        str(after),
        labels={**{name: value for name, value in named.items() if value}, **request.labels},
        elapsed_s=elapsed_s,
        changes=match.changes,
        warnings=match.warnings,
        differences=tuple(match.judge.differences(match.results)),
    )
