"""The CUPTI pass: which kernels one call of each benchmark runs. It has a worker of its own."""

from collections.abc import Iterator, Sequence

from opwatch.collector import cupti
from opwatch.collector.api.op import Call
from opwatch.collector.api.variants import Job
from opwatch.collector.devices.device import Device
from opwatch.collector.worker.case_data import CaseData
from opwatch.collector.worker.interleaving import by_case, release_memory, require_working
from opwatch.collector.worker.outputs import call_once, reset
from opwatch.collector.worker.protocol import Working
from opwatch.collector.worker.verification import set_up
from opwatch.model.run import KernelsTraced


def trace_call(call: Call, device: Device, repeats: int = 3) -> list[cupti.DeviceActivity]:
    """Trace a few cold-cache calls with no gate, and return the trace of median length.

    A trace that lost a record is left out. It raises `cupti.RecordsLost` only if they all did.
    """
    call_once(call, device)  # loading and planning launch kernels of their own
    traces = []
    for left in reversed(range(repeats)):
        reset(call)
        device.flush_cache()
        try:
            with cupti.trace(device.synchronize) as activities:
                call.run()
            traces.append(list(activities))
        except cupti.RecordsLost:
            if not (left or traces):
                raise
    return sorted(traces, key=lambda trace: cupti.span_s(trace) or 0)[(len(traces) - 1) // 2]


def trace_jobs(jobs: Sequence[Job], device: Device) -> Iterator[Working | KernelsTraced]:
    """A benchmark that raises here is left out: it has its result, and loses only its kernels."""
    for variants in by_case(jobs):
        release_memory(device)
        data = None
        for job in variants:
            yield Working((job.benchmark,))
            try:
                data = data or CaseData(job.case, device)
                with set_up(job, data) as call:
                    if job is variants[0]:
                        device.warm_up()
                    kernels = cupti.fold(trace_call(call, device))
            except cupti.CuptiUnavailable:
                raise
            except (Exception, SystemExit) as error:
                require_working(device, error)
            else:
                yield KernelsTraced(job.benchmark, kernels)
