"""A case's inputs and its reference, on the host and on the device."""

from functools import cached_property
from typing import Any

import numpy as np

from opwatch.collector.api.function import FunctionOp
from opwatch.collector.api.op import Arrays, Op, as_tuple
from opwatch.collector.devices.device import Device
from opwatch.collector.worker.functions import FunctionCase, seed_of
from opwatch.collector.worker.gradients import check_gradient
from opwatch.collector.worker.mismatch import EXACT, mismatch
from opwatch.collector.worker.outputs import (
    BrokenContract,
    OnHost,
    WrongAnswer,
    on_host,
    overwrite,
)


class CaseData:
    """A case's inputs and reference, made once for all its variants."""

    def __init__(self, case: Op, device: Device, inputs: Arrays | None = None) -> None:
        self.case = case
        self.device = device
        self.function = FunctionCase(case, device) if isinstance(case, FunctionOp) else None
        device.frameworks.enter({})
        if inputs is None:
            device.frameworks.seed(seed_of(case))
            inputs = case.inputs(np.random.default_rng(seed_of(case)))
        self.host_inputs = tuple(map(_read_only, as_tuple(inputs)))

    @cached_property
    def inputs(self) -> Arrays:
        return tuple(map(self._upload, self.host_inputs))

    def _upload(self, value: Any) -> Any:
        if framework := self.device.frameworks.owner(value):
            return framework.to_device(value)
        return self.device.to_device(value) if isinstance(value, np.ndarray) else value

    @cached_property
    def reference(self) -> tuple[OnHost, ...]:
        if self.case.gradient() is not None and (reason := check_gradient(self.case)):
            raise WrongAnswer(reason)
        answer = self.case.reference(self.host_inputs)
        if answer is None:
            raise BrokenContract("reference() returned nothing")
        return tuple(on_host(each, self.device) for each in as_tuple(answer))

    @cached_property
    def device_reference(self) -> Arrays:
        return self._resident(tuple(each.values for each in self.reference))

    @cached_property
    def _pristine(self) -> Arrays:
        return self._resident(self.host_inputs)

    def _resident(self, values: Arrays) -> Arrays:
        if self.device.xp is np:
            return values
        return tuple(self.device.to_device(x) if isinstance(x, np.ndarray) else x for x in values)

    def restore_inputs(self) -> bool:
        """Undo any change to the shared inputs, and say whether there was one."""
        if "inputs" not in vars(self):
            return False
        changed, device = False, self.device
        for shared, pristine in zip(self.inputs, self._pristine, strict=True):
            if device.is_array(shared) and mismatch(device.xp, shared, pristine, EXACT):
                shared[...] = pristine
                changed = True
            elif device.frameworks.owner(shared):
                now, before = (on_host(each, device).values for each in (shared, pristine))
                if mismatch(np, now, before, EXACT):
                    changed |= overwrite(shared, before, device)
        return changed


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
