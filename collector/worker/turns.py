"""A worker's part in an experiment: it keeps one benchmark ready, and times it when told to."""

import resource
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import numpy as np

from opwatch.collector.api.variants import Job
from opwatch.collector.devices.device import Device
from opwatch.collector.worker import protocol
from opwatch.collector.worker.case_data import CaseData
from opwatch.collector.worker.estimates import estimate
from opwatch.collector.worker.heap import shuffle_heap
from opwatch.collector.worker.interleaving import release_memory, require_working
from opwatch.collector.worker.outputs import on_host, reset, time_host
from opwatch.collector.worker.sampling import GATE_TIMEOUTS, SLOW_CALL_S, without_collecting_garbage
from opwatch.collector.worker.verification import Verified, not_ok, verify
from opwatch.model.metric import FIRST_CALL, PEAK_MEMORY
from opwatch.model.result import Result, known_values

# A turn is short beside the time for which a clock or a neighbour stays as it is.
_TURN_S = 0.001
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 50

Request = protocol.Turn | protocol.Show | protocol.TearDown


class Turns:
    _job: Job
    _data: CaseData
    _verified: Verified

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stack = ExitStack()
        self._case: str | None = None
        self._is_slow = False

    def set_up(self, job: Job) -> Result:
        self._job, self._is_slow = job, False
        self._device.warm_up()
        shuffle_heap()
        try:
            if self._case != job.benchmark.case:
                self._case, self._data = None, CaseData(job.case, self._device)
                self._case = job.benchmark.case
            self._verified = verified = verify(job, self._data, self._stack)
        except (Exception, SystemExit) as error:
            return self._failure(error)
        values = {FIRST_CALL: verified.first_call_s, PEAK_MEMORY: verified.peak_bytes}
        return Result(job.benchmark, values=known_values(values))

    def answer(self, request: Request) -> Iterator[object]:
        try:
            match request:
                case protocol.Turn(gated):
                    yield from filter(None, [self._take_turn(gated)])
                case protocol.Show():
                    yield protocol.Answer(self._checksum(), tuple(self._verified.answer()))
                case protocol.TearDown():
                    self._stack.close()
                    del self._verified
                    release_memory(self._device)
        except (Exception, SystemExit) as error:
            yield self._failure(error)

    def _take_turn(self, gated: bool) -> protocol.Timed | None:
        device, verified = self._device, self._verified
        verified.enter()
        with without_collecting_garbage():
            if not self._is_slow:  # an untimed call refills the caches after the other side's turn
                self._sample_host()
            sampled = self._sample_device(gated) if verified.is_on_stream else []
            if sampled is None:
                return None
            hosted = [self._sample_host() for _ in self._calls()] if device.asynchronous else []
        # A busy neighbour takes the CPU for milliseconds at a time, which no trimming can undo.
        undisturbed = [
            seconds for seconds, switches in sampled if device.asynchronous or not switches
        ]
        on_device = undisturbed or [seconds for seconds, _ in sampled]
        # On the CPU one elapsed time is both the device's and the caller's.
        wall_s = [wall for _, wall in hosted] or on_device
        self._is_slow = min(wall_s) > SLOW_CALL_S
        device_s = estimate(on_device, device.tick_s) if on_device else None
        if gated and device_s and device.launched_nothing(device_s):
            device_s = None
        host_s = estimate([host or 0 for host, _ in hosted]) if hosted else None
        return protocol.Timed(device_s, host_s, estimate(wall_s), on_device != undisturbed)

    def _calls(self) -> Iterator[int]:
        """Count off the calls that one pass of a turn has time for."""
        end = time.perf_counter() + _TURN_S
        for count in range(_MOST_SAMPLES):
            if count >= (1 if self._is_slow else _FEWEST_SAMPLES) and time.perf_counter() > end:
                return
            yield count

    def _sample_device(self, gated: bool) -> list[tuple[float, int]] | None:
        """Give each time with how often the call was interrupted, or None if it cannot be gated."""
        call, samples = self._verified.call, []
        if gated and call.syncs:
            return None
        for _ in self._calls():
            for _ in range(GATE_TIMEOUTS):
                reset(call)
                before = _interruptions()
                if (seconds := self._device.time_device(call.run, gated=gated)) is not None:
                    samples.append((seconds, _interruptions() - before))
                    break
            else:
                return None
        return samples

    def _sample_host(self) -> tuple[float | None, float]:
        reset(self._verified.call)
        return time_host(self._verified.call.run, self._device)

    def _checksum(self) -> int:
        """Another NumPy's generator, or another revision's suite, may make other inputs."""
        total = 0
        for value in self._data.host_inputs:
            is_tensor = self._device.frameworks.owner(value)
            array = on_host(value, self._device).values if is_tensor else value
            if isinstance(array, np.ndarray | np.generic | int | float):
                total = zlib.crc32(np.asarray(array).tobytes(), total)
        return total

    def _failure(self, error: BaseException) -> Result:
        require_working(self._device, error)
        with suppress(Exception):  # the first error is the one to report
            self._stack.close()
        self._case = None  # it may have spoiled the inputs
        return not_ok(self._job, error)


def _interruptions() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw
