"""Verifies benchmarks without timing them, and says how much of its tolerance each one uses."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from opwatch.collector.api.op import Tolerance
from opwatch.collector.api.variants import Job
from opwatch.collector.devices.device import Device
from opwatch.collector.worker.case_data import CaseData
from opwatch.collector.worker.interleaving import by_case, release_memory, require_working
from opwatch.collector.worker.mismatch import deviation
from opwatch.collector.worker.protocol import Deviation, Outcome, Working
from opwatch.collector.worker.verification import not_ok, verify
from opwatch.model.result import Result


def verify_jobs(jobs: Sequence[Job], device: Device) -> Iterator[Working | Outcome]:
    for variants in by_case(jobs):
        yield Working(tuple(job.benchmark for job in variants))
        release_memory(device)
        try:
            data = CaseData(variants[0].case, device)
            _ = data.reference
        except (Exception, SystemExit) as error:
            yield from (Outcome(not_ok(job, error)) for job in variants)
            continue
        for job in variants:
            yield Working((job.benchmark,))
            yield _outcome(job, data)


def _outcome(job: Job, data: CaseData) -> Outcome:
    deviations: list[Deviation] = []

    def observe(output: Any, reference: Any, tolerance: Tolerance) -> None:
        if output.shape == reference.shape and output.size:
            deviations.append(deviation(data.device.to_host(output), reference, tolerance))

    try:
        with ExitStack() as stack:
            call = verify(job, data, stack, observe).call
        algorithm, math_type = (each and str(each) for each in (call.algorithm, call.math_type))
        result = Result(job.benchmark, algorithm=algorithm, math_type=math_type)
    except (Exception, SystemExit) as error:
        require_working(data.device, error)
        with suppress(Exception):  # where CuPy cannot compile, this fails as the variant did
            data.restore_inputs()
        result = not_ok(job, error)
    return Outcome(result, max(deviations, key=lambda each: each.share, default=None))
