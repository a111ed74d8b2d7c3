"""Triton, which launches on PyTorch's current stream and on PyTorch's tensors."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from triton.runtime.autotuner import Autotuner

from opwatch.collector.frameworks.framework import Framework

if TYPE_CHECKING:
    from opwatch.collector.devices.device import Device


class Adapter(Framework):
    def __init__(self, device: "Device") -> None:
        super().__init__(device)
        if device.kind == "cpu":
            # The autotuner asks the GPU's driver for its timer, even in the interpreter.
            Autotuner.do_bench = staticmethod(_milliseconds)


def _milliseconds(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
    start = time.perf_counter()
    launch()
    return [1000 * (time.perf_counter() - start)] * len(quantiles)
