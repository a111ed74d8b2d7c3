"""Repeated measurements of one benchmark, as one result."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from opwatch.model.metric import CALL_TIMES, Metric
from opwatch.model.result import Result, Samples, Status, sample_noise


def combine(repeats: Sequence[Result]) -> Result:
    """Each metric's median, with repeated times as samples. If one broke, the benchmark did."""
    checked = [result.checked() for result in repeats]
    if failed := [result for result in checked if result.status in (Status.FAILED, Status.WRONG)]:
        return failed[0]
    ok = [result for result in checked if result.status is Status.OK]
    if len(ok) < 2:
        return (ok or checked)[0]
    values = defaultdict[Metric, list[float]](list)
    for result in ok:
        for metric, value in result.values.items():
            values[metric].append(value)
    device, host, wall = times = [tuple(values.get(metric, ())) for metric in CALL_TIMES]
    moved = [result.work_bytes for result in ok if result.work_bytes]
    return Result(
        ok[0].benchmark,
        values={metric: statistics.median(own) for metric, own in values.items()},
        noise=sample_noise(device or wall),
        work_bytes=statistics.median(moved) if moved else None,
        samples=Samples(device, host, wall) if any(len(own) > 1 for own in times) else None,
    )
