"""A server's own metrics, as a script would log them: a rate, a size, and a tail that is flaky."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from opwatch.model.benchmark import Benchmark
from opwatch.model.metric import PEAK_MEMORY, define_metric
from opwatch.model.result import Result
from opwatch.model.run import PYTHON_SOURCE, Run, RunRecord, Scope

WORKLOAD = "chat-server"
_RATE, _ = define_metric("tokens_per_s", "1/s", "higher")
_TAIL, _ = define_metric("p99_latency", "s", "lower")
_TOKENS_PER_S = {1: 92.0, 32: 2150.0}  # by the batch's size


def serving_records(nights: Sequence[Run]) -> Iterator[RunRecord]:
    """Nothing changes in it. Its tail latency is too noisy for that to be sure."""
    rng = np.random.default_rng(0)
    for night in nights:
        results = [
            Result(
                Benchmark.of("decode", {"batch": batch}),
                values={
                    _RATE: rate * float(rng.lognormal(0, 0.005)),
                    PEAK_MEMORY: 16e9 + batch * 2**27,
                    _TAIL: 2 * batch / rate * float(rng.lognormal(0, 0.15 if batch > 1 else 0.01)),
                },
            )
            for batch, rate in _TOKENS_PER_S.items()
        ]
        run = replace(
            night,
            id=night.id[::-1],
            started_at=night.started_at - timedelta(hours=1),
            source=PYTHON_SOURCE,
            workload=WORKLOAD,
            scope=Scope(partial=True),
            nightly=False,
        )
        yield RunRecord(run, results)
