"""Why a run's results are not ok."""

import pandas as pd

from opwatch.model.result import Status
from opwatch.model.units import some_of


def reasons_table(results: pd.DataFrame) -> pd.DataFrame:
    """Group rows of `results_table` by reason: breakages first, then the commonest."""
    not_ok = results[results["status"] != Status.OK].fillna({"reason": ""})
    groups = not_ok.groupby(["status", "reason"], sort=False)["op"]
    table = groups.agg(
        benchmarks="size", ops=lambda ops: some_of(ops.unique().tolist())
    ).reset_index()
    table = table.sort_values("benchmarks", ascending=False, kind="stable")
    return table.sort_values("status", key=lambda status: status == Status.SKIPPED, kind="stable")
