"""Turns jobs into results: verify each, then sample them interleaved. It runs in the worker."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields
from inspect import isgeneratorfunction
from itertools import groupby
from typing import Any

from opwatch.collector.api.function import FunctionOp
from opwatch.collector.api.op import Work
from opwatch.collector.api.variants import Job
from opwatch.collector.devices.device import Cuda, Device
from opwatch.collector.worker.case_data import CaseData
from opwatch.collector.worker.estimates import estimate, noise
from opwatch.collector.worker.protocol import Budget, Working
from opwatch.collector.worker.sampling import Sampler
from opwatch.collector.worker.verification import Verified, describe, not_ok, verify
from opwatch.model.benchmark import Benchmark
from opwatch.model.errors import Unavailable
from opwatch.model.metric import BUS_BANDWIDTH, DEVICE, ENERGY, FIRST_CALL, HOST, PEAK_MEMORY, WALL
from opwatch.model.result import Flag, Result, Samples, Telemetry, known_values

# NVML's reasons for hardware, thermal and power-brake slowdown. The power cap is routine.
THROTTLED = 0xE8
CACHE_MULTIPLE = 4

_MEMORY_SHARE = 1 / 3  # of what is free, for the variants that are set up at one time
_WORSE: dict[str, Callable[[Any, Any], Any]] = {
    "sm_clock_mhz": min,
    "memory_clock_mhz": min,
    "clock_events": operator.or_,
}


class DeviceBroken(Exception):
    """The CUDA context has a sticky error, which only a new process is rid of."""


def require_working(device: Device, error: BaseException) -> None:
    """Raise `DeviceBroken` if `error` has left the context unusable."""
    try:
        device.synchronize()
    except Exception as sticky:
        raise DeviceBroken(describe(error)) from sticky


def release_memory(device: Device) -> None:
    """Hand every cached allocation back, so that a case does not depend on those before it."""
    device.release_memory()
    device.frameworks.release_memory()


def by_case(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    return (list(group) for _, group in groupby(jobs, lambda job: job.benchmark.case))


@dataclass(slots=True)
class _Prepared:
    """A verified variant that still holds its buffers."""

    job: Job
    verified: Verified
    work: Work
    stack: ExitStack
    sampler: Sampler
    readings: list[Telemetry | None] = field(default_factory=list)

    @property
    def held_bytes(self) -> float:
        return self.work.bytes + (self.verified.call.workspace_bytes or 0)


class InterleavedJobs:
    """Jobs that are sampled together. Iterate it for results, each step announced first."""

    def __init__(
        self,
        jobs: Sequence[Job],
        device: Device,
        budget: Budget,
        with_energy: Collection[Benchmark] = (),
    ) -> None:
        self._with_energy = with_energy
        self._jobs = jobs
        self._device = device
        self._budget = budget
        self._waiting: list[_Prepared] = []

    def __iter__(self) -> Iterator[Working | Result]:
        release_memory(self._device)
        self._device.look_for_neighbours()
        # Before any variant, so that a device which cannot work is never blamed on one.
        self._device.warm_up()
        free_bytes = self._device.free_bytes()
        room_bytes = _MEMORY_SHARE * free_bytes
        for jobs in by_case(self._jobs):
            # A set-up that yields may be inside a `with`, such as autocast, that others would feel.
            is_alone = isinstance(jobs[0].case, FunctionOp) and isgeneratorfunction(jobs[0].method)
            # A case with no work model does not say what it holds, so the device is asked too.
            if is_alone or free_bytes - self._device.free_bytes() > room_bytes:
                yield from self._sample()
                release_memory(self._device)
            yield Working(tuple(job.benchmark for job in jobs))
            try:
                data = CaseData(jobs[0].case, self._device)
                _ = data.reference
            except (Exception, SystemExit) as error:
                yield from (not_ok(job, error) for job in jobs)
                continue
            for job in jobs:
                if sum(prepared.held_bytes for prepared in self._waiting) > room_bytes:
                    yield from self._sample()
                yield from self._admit(job, data)
            if is_alone:
                yield from self._sample()
        yield from self._sample()

    def _admit(self, job: Job, data: CaseData) -> Iterator[Working | Result]:
        yield Working((job.benchmark,))
        stack = ExitStack()
        try:
            verified = verify(job, data, stack)
            work = verified.call.work or job.case.work()
            sampler = Sampler(
                self._device, verified.call, self._budget, is_on_stream=verified.is_on_stream
            )
            self._waiting.append(_Prepared(job, verified, work, stack, sampler))
            return
        except (Exception, SystemExit) as error:
            result = self._failure(job, error, stack)
            crowded = self._device.frameworks.is_out_of_memory(error) and bool(self._waiting)
        with suppress(MemoryError):
            data.restore_inputs()
        if crowded:  # the others' buffers may be all that it lacked
            yield from self._sample()
            release_memory(self._device)  # one library's cache is of no use to another
            yield from self._admit(job, data)
        else:
            yield result

    def _sample(self) -> Iterator[Working | Result]:
        """Take turns, so that drift in clocks or temperature falls on all variants alike."""
        if self._waiting:
            self._device.warm_up()
        metered = []
        while self._waiting:
            prepared = self._waiting.pop(0)
            yield Working((prepared.job.benchmark,))
            if not prepared.readings:
                prepared.readings.append(self._device.telemetry())
            try:
                prepared.verified.enter()
                prepared.sampler.take_turn()
            except (Exception, SystemExit) as error:
                yield self._failure(prepared.job, error, prepared.stack)
                continue
            if not prepared.sampler.is_done:
                self._waiting.append(prepared)
                continue
            prepared.readings.append(self._device.telemetry())
            # With its resets, a call's energy would include theirs. Without, its data would drift.
            if prepared.job.benchmark in self._with_energy and not prepared.verified.call.reset:
                metered.append(prepared)
            else:
                yield self._finish(prepared, with_energy=False)
        # Last, because a steady load can lower the clocks that the others are timed at.
        for prepared in metered:
            yield Working((prepared.job.benchmark,))
            yield self._finish(prepared, with_energy=True)

    def _finish(self, prepared: _Prepared, *, with_energy: bool) -> Result:
        sampler, energy_j = prepared.sampler, None
        try:
            if with_energy:
                busy_s = estimate(sampler.device_s or sampler.wall_s)
                call_s = max(busy_s, estimate(sampler.host_s))
                prepared.verified.enter()
                energy_j = self._device.energy_j(prepared.verified.call.run, call_s)
            prepared.stack.close()
            return _result(prepared, self._device, energy_j)
        except Unavailable:
            raise  # the card is lost, which is no fault of this benchmark
        except (Exception, SystemExit) as error:
            return self._failure(prepared.job, error, prepared.stack)

    def _failure(self, job: Job, error: BaseException, stack: ExitStack) -> Result:
        require_working(self._device, error)
        with suppress(Exception):  # the first error is the one to report
            stack.close()
        return not_ok(job, error)


def worst_reading(readings: Sequence[Telemetry | None]) -> Telemetry | None:
    """Merge readings into the worst of each field: the lower clock, the higher temperature."""
    known = [reading for reading in readings if reading]
    merged: dict[str, Any] = {}
    for reading in known:
        for name in (each.name for each in fields(Telemetry)):
            if (value := getattr(reading, name)) is not None:
                merged[name] = _WORSE.get(name, max)(merged.get(name, value), value)
    return Telemetry(**merged) if known else None


def _result(prepared: _Prepared, device: Device, energy_j: float | None) -> Result:
    call, sampler, work = prepared.verified.call, prepared.sampler, prepared.work
    telemetry = worst_reading(prepared.readings)
    over_link = work.host_device and isinstance(device, Cuda)
    in_memory = not (over_link or work.between_devices)
    peak_bytes_per_s = device.peak_bytes_per_s if in_memory else None
    conditions = {
        Flag.THROTTLED: telemetry and (telemetry.clock_events or 0) & THROTTLED,
        Flag.SHARED: telemetry and telemetry.other_processes,
        Flag.UNGATED: device.asynchronous and sampler.device_s and not sampler.gated,
        Flag.CACHED: in_memory and 0 < work.bytes < CACHE_MULTIPLE * device.cache_bytes,
        Flag.UNVERIFIED: not prepared.verified.is_checked,
        Flag.OFF_STREAM: not sampler.device_s,
    }
    # On the CPU one elapsed time is both the device's and the caller's.
    wall_s = estimate(sampler.wall_s or sampler.device_s)
    device_s = estimate(sampler.device_s, device.tick_s) if sampler.device_s else None
    peak_bytes = prepared.verified.peak_bytes
    values = {
        DEVICE: device_s,
        HOST: estimate(sampler.host_s) if sampler.host_s else None,
        WALL: wall_s,
        FIRST_CALL: prepared.verified.first_call_s,
        PEAK_MEMORY: None if peak_bytes is None else float(peak_bytes),
        ENERGY: energy_j,
        BUS_BANDWIDTH: work.bytes / (device_s or wall_s) if work.between_devices else None,
    }
    return Result(
        prepared.job.benchmark,
        values=known_values(values),
        noise=noise(sampler.device_s, device.tick_s) if device_s else noise(sampler.wall_s),
        work_bytes=float(work.bytes) or None,
        work_flops=float(work.flops) or None,
        peak_bytes_per_s=device.link_bytes_per_s if over_link else peak_bytes_per_s,
        flags=frozenset(flag for flag, holds in conditions.items() if holds),
        library=_text(call.library),
        algorithm=_text(call.algorithm),
        workspace_bytes=None if call.workspace_bytes is None else int(call.workspace_bytes),
        math_type=_text(call.math_type),
        telemetry=telemetry,
        samples=Samples(tuple(sampler.device_s), tuple(sampler.host_s), tuple(sampler.wall_s)),
    ).checked()


def _text(value: object) -> str | None:
    # A suite's own class could not be unpickled by the collector, which never imports the suite.
    return None if value is None else str(value)
