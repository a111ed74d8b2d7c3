"""Adaptive sampling of one verified call, a turn at a time, so that variants can interleave."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from opwatch.collector.api.op import Call
from opwatch.collector.devices.device import Device
from opwatch.collector.worker.estimates import estimate, standard_error
from opwatch.collector.worker.outputs import reset, time_host
from opwatch.collector.worker.protocol import Budget

PRECISION = 0.01  # the width of the estimate's 95% interval, as a fraction of it
ENOUGH_SAMPLES = 20
FEWEST_SAMPLES = 3  # of a call so slow that 20 would overrun the budget's limit
MOST_SAMPLES = 300
SLOW_CALL_S = 0.01  # from here on, what the turn before left in the caches does not show
GATE_TIMEOUTS = 2  # one may be a descheduled host; two is a call that cannot be gated

_INTERVAL_IN_ERRORS = 2 * 1.96
_TURN_SAMPLES = 5
_HOST_SHARE = 0.25


@contextmanager
def without_collecting_garbage() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def is_precise(values: Sequence[float], tick_s: float = 0.0) -> bool:
    width = _INTERVAL_IN_ERRORS * standard_error(values, tick_s)
    return width <= PRECISION * estimate(values, tick_s)


@dataclass(slots=True)
class _Pass:
    target_s: float
    limit_s: float
    tick_s: float = 0.0
    values: list[float] = field(default_factory=list)
    spent_s: float = 0.0
    is_done: bool = False

    def end_turn(self, spent_s: float) -> None:
        self.spent_s += spent_s
        count = len(self.values)
        if count < ENOUGH_SAMPLES:
            self.is_done = count >= FEWEST_SAMPLES and self.spent_s >= self.limit_s
        else:
            is_spent = count >= MOST_SAMPLES or self.spent_s >= self.target_s
            self.is_done = is_spent or is_precise(self.values, self.tick_s)


class Sampler:
    """Samples device time first. On a GPU it then samples host and wall time, with no gate."""

    def __init__(
        self,
        device: Device,
        call: Call,
        budget: Budget,
        clock: Callable[[], float] = time.perf_counter,
        *,
        is_on_stream: bool = True,
    ) -> None:
        self._device = device
        self._call = call
        self._clock = clock
        self._device_pass = _Pass(budget.target_s, budget.limit_s, device.tick_s)
        self._host_pass = _Pass(_HOST_SHARE * budget.target_s, _HOST_SHARE * budget.limit_s)
        self._timeouts = 0
        self._is_slow = False
        self.gated = device.asynchronous and not call.syncs
        self.wall_s: list[float] = []
        if not is_on_stream:
            self._give_up_device_time()

    def _give_up_device_time(self) -> None:
        """Host and wall time are then all that is true, and they get the whole budget."""
        self._host_pass = _Pass(self._device_pass.target_s, self._device_pass.limit_s)
        self._device_pass.values.clear()
        self._device_pass.is_done = True

    @property
    def device_s(self) -> list[float]:
        return self._device_pass.values

    @property
    def host_s(self) -> list[float]:
        return self._host_pass.values

    @property
    def is_done(self) -> bool:
        needs_host = self._device.asynchronous
        return self._device_pass.is_done and (self._host_pass.is_done or not needs_host)

    @without_collecting_garbage()
    def take_turn(self) -> None:
        """Make an untimed call, then take a few samples.

        The untimed call refills the host's caches and the memory pool, so that a time does not
        depend on which other benchmarks are interleaved with this one.
        """
        on_host = self._device_pass.is_done
        current = self._host_pass if on_host else self._device_pass
        start = self._clock()
        if not self._is_slow:
            reset(self._call)
            self._is_slow = self._device.time_host(self._call.run)[1] > SLOW_CALL_S
            if self._is_slow and not current.values:
                start = self._clock()  # it may have had to compile once more
        for _ in range(1 if self._is_slow else _TURN_SAMPLES):
            reset(self._call)
            if on_host:
                self._sample_host()
            elif not self._sample_device():
                return  # time spent waiting for the gate is not charged to the budget
        current.end_turn(self._clock() - start)
        # One hiccup must not cost a quick call its untimed call in every later turn.
        self._is_slow &= (self.wall_s if on_host else self.device_s)[-1] > SLOW_CALL_S
        if self._saw_no_work(current):
            self._give_up_device_time()

    def _saw_no_work(self, current: _Pass) -> bool:
        if not (current is self._device_pass and current.is_done and self.gated):
            return False
        return self._device.launched_nothing(estimate(current.values, current.tick_s))

    def _sample_device(self) -> bool:
        seconds = self._device.time_device(self._call.run, gated=self.gated)
        if seconds is not None:
            self.device_s.append(seconds)
            return True
        self._timeouts += 1
        if self._timeouts == GATE_TIMEOUTS:
            self.gated = False
            self.device_s.clear()  # the two modes read differently, and must not mix
        return False

    def _sample_host(self) -> None:
        host_s, wall_s = time_host(self._call.run, self._device)
        assert host_s is not None
        self.host_s.append(host_s)
        self.wall_s.append(wall_s)
