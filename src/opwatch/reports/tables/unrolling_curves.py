"""Unrolling by kernel: across sizes in one run, and across runs at one size."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from opwatch.history.history import History
from opwatch.history.runs import Origin
from opwatch.model.benchmark import Benchmark
from opwatch.model.metric import Metric
from opwatch.model.stored import StoredRun
from opwatch.reports.tables.cases import short_axes
from opwatch.reports.tables.roofline import ceilings
from opwatch.reports.tables.series import values_table
from opwatch.reports.tables.unrolling import factors_of, with_and_without


@dataclass(frozen=True)
class Unrolling:
    """A kernel is an op with one value for each axis that is not a size."""

    table: pd.DataFrame  # `with_and_without`, with `kernel` and `case`
    factors: pd.DataFrame  # every factor's measurement, with `kernel` and `case`
    peak_gbps: float  # NaN where unknown, as is the next
    copy_gbps: float


def read_unrolling(history: History, stored: StoredRun) -> Unrolling:
    frame = history.measured.frame(stored)
    factors = factors_of(frame)
    factors, table = _named(factors), _named(with_and_without(factors, [stored]))
    copy_bytes_per_s = ceilings(frame).copy_bytes_per_s
    return Unrolling(
        table, factors, factors["peak_bytes_per_s"].max() / 1e9, copy_bytes_per_s / 1e9
    )


def largest_cases(table: pd.DataFrame) -> pd.DataFrame:
    """Each kernel at its largest size, where the launch and the cache hide the gain least."""
    by_size = table.sort_values("work_bytes", na_position="first", kind="stable")
    return by_size.drop_duplicates(["kernel", "variant"], keep="last").sort_index()


def gain_history(
    history: History, origin: Origin, factors: Mapping[str, int], metric: Metric
) -> pd.DataFrame:
    """`started_at`, `speedup` and `best_unroll` of each night, from one case's factors by id."""
    nights = history.runs.nights(origin)
    times_s = values_table(history, nights, factors, metric)
    rolled_s = times_s[[name for name in factors if factors[name] == 1]].min(axis=1)
    unrolled_s = times_s[[name for name in factors if factors[name] > 1]].rename(columns=factors)
    both = (rolled_s.notna() & unrolled_s.notna().any(axis=1)).to_numpy()
    gains = {
        "speedup": rolled_s[both] / unrolled_s[both].min(axis=1),
        "best_unroll": unrolled_s[both].idxmin(axis=1) if both.any() else None,
    }
    return pd.DataFrame(gains).reset_index()


def _named(table: pd.DataFrame) -> pd.DataFrame:
    cases = list(zip(table["op"].tolist(), table["params"].tolist(), strict=True))
    axes = {params: short_axes(params, sizes=False) for params in set(table["params"].tolist())}
    names = [(f"{op} {axes[params]}".strip(), Benchmark(op, params).case) for op, params in cases]
    return table.join(pd.DataFrame(names, table.index, ["kernel", "case"], object))
