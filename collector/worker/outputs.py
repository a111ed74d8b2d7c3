"""A call's outputs, whatever framework they are of: finding them, reading them and waiting."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch.collector.api.op import Arrays, Call
from opwatch.collector.devices.device import Device

_LONG_LIST = 16  # a list of more numbers than this is one output
_USER_DEFINED = 2  # `dtype.isbuiltin` of the formats that ml_dtypes adds, such as bfloat16


class WrongAnswer(Exception):
    """The variant ran, and its answer is not the reference's."""


class BrokenContract(Exception):
    """An op or a variant does not do what the collector needs of it."""


@dataclass(frozen=True, slots=True)
class OnHost:
    values: NDArray[Any]
    dtype: Any  # the output's own, which may be narrower than that of `values`


def on_host(output: Any, device: Device, *, copy: bool = False) -> OnHost:
    """Without `copy`, the values may change with the next call."""
    if framework := device.frameworks.owner(output):
        values = framework.to_host(output)
    elif device.xp is not np and isinstance(output, device.xp.ndarray):
        values = device.to_host(output)
    else:
        values = np.array(output, copy=copy or None)
    dtype = getattr(output, "dtype", values.dtype)
    if values.dtype.isbuiltin == _USER_DEFINED:
        values = values.astype(np.float32)
    return OnHost(values, dtype)


def is_tensor(value: object, device: Device) -> bool:
    return device.is_array(value) or device.frameworks.owner(value) is not None


def leaves(value: Any, device: Device) -> Iterator[Any]:
    """The arrays and numbers in nested containers. Anything else, such as a handle, is left."""
    if is_tensor(value, device):
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "OSU"):
            yield value
    elif isinstance(value, Number | np.bool_) or _is_long_list(value):
        yield value
    else:
        for member in _members(value, device):
            yield from leaves(member, device)


def _is_long_list(value: object) -> bool:
    if not isinstance(value, list) or len(value) <= _LONG_LIST:
        return False
    return all(isinstance(each, Number) for each in value)


def _members(value: Any, device: Device) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):  # two variants need not fill a dict in the same order
        return [value[key] for key in sorted(value, key=str)]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in fields(value)]
    return [leaf for each in device.frameworks for leaf in each.leaves(value) or ()]


def overwrite(output: Any, values: NDArray[Any], device: Device) -> bool:
    """Write into an output's own memory, or return False where that cannot be done."""
    if framework := device.frameworks.owner(output):
        is_written = framework.overwrite(output, values)
    elif isinstance(output, device.xp.ndarray) and device.xp is not np:
        output[...], is_written = device.to_device(values), True
    elif is_written := isinstance(output, np.ndarray) and output.flags.writeable:
        output[...] = values
    device.synchronize()
    return is_written


def reset(call: Call) -> None:
    if call.reset:
        call.reset()


def call_once(call: Call, device: Device) -> Any:
    """Make a call, wait for it, and give its outputs as it arranged them."""
    reset(call)
    returned = call.run()
    device.synchronize()
    return returned if call.outputs is None else call.outputs


def call_counting_memory(call: Call, device: Device, earlier: Arrays) -> tuple[Any, int | None]:
    """Likewise, with its peak memory. `earlier` are the outputs of the call before."""
    reset(call)
    returned: list[object] = []
    peak_bytes = device.frameworks.allocated_bytes(lambda: returned.append(call.run()), earlier)
    device.synchronize()
    return returned[0] if call.outputs is None else call.outputs, peak_bytes


class Waited:
    """A call on a framework's own stream, which now returns only when its outputs are ready."""

    def __init__(self, run: Callable[[], object], device: Device) -> None:
        self._run, self._device = run, device
        self.host_s = 0.0  # how long the last call took to submit

    def __call__(self) -> object:
        start = time.perf_counter_ns()
        returned = self._run()
        self.host_s = max(1, time.perf_counter_ns() - start) / 1e9
        self._device.frameworks.wait(leaves(returned, self._device))
        return returned


def time_host(run: Callable[[], object], device: Device) -> tuple[float | None, float]:
    """One sample of host time, which leaves out our own waiting, and of wall time."""
    host_s, wall_s = device.time_host(run)
    return run.host_s if host_s and isinstance(run, Waited) else host_s, wall_s
