"""The frameworks that a suite has imported, treated as one."""

import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opwatch.collector.frameworks.framework import Framework
from opwatch.collector.frameworks.imports import after_import

if TYPE_CHECKING:
    from opwatch.collector.devices.device import Device

Switches = Mapping[str, Mapping[str, object]]
"""Global settings, by the framework's name."""

# By the package's name: the adapter's module, which has a class `Adapter`.
_ADAPTERS = {"torch": "torch_adapter", "triton": "triton_adapter", "jax": "jax_adapter"}
_VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or JAX reserves most of the card
_CPU_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_NPROC": "1",  # JAX's threads: the CPU device is one core
    "TRITON_INTERPRET": "1",
    # PyTorch's profiler counts memory here, and would otherwise print at every use.
    "KINETO_LOG_LEVEL": "6",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}


def configure(kind: str) -> None:
    """Set what the frameworks read once, before a suite imports them. The user's variables win."""
    for name, value in (_VARIABLES | (_CPU_VARIABLES if kind == "cpu" else {})).items():
        os.environ.setdefault(name, value)
    if kind == "cpu":
        # Work whose result is dropped cannot be waited for, so it must end within its call.
        option = "jax_cpu_enable_async_dispatch"
        after_import("jax", lambda: sys.modules["jax"].config.update(option, False))


class Frameworks:
    def __init__(self, device: "Device") -> None:
        self._device = device
        self._adopted: dict[str, Framework] = {}
        self._first_switches: dict[str, Mapping[str, object]] = {}
        self._seed = 0
        for name in _ADAPTERS:
            after_import(name, partial(self._adopt, name))

    def _adopt(self, name: str) -> None:
        adapter = import_module(f"{__package__}.{_ADAPTERS[name]}").Adapter(self._device)
        self._adopted[name] = adapter
        self._first_switches[name] = adapter.switches()
        adapter.enter({})
        adapter.seed(self._seed)

    def __iter__(self) -> Iterator[Framework]:
        return iter(tuple(self._adopted.values()))

    def handle(self, name: str) -> Any:
        import_module(name)
        return self._adopted[name].handle()

    def owner(self, value: object) -> Framework | None:
        return next((each for each in self._adopted.values() if each.owns(value)), None)

    def seed(self, number: int) -> None:
        """Seed every global random generator, Python's and NumPy's included."""
        self._seed = number
        random.seed(number)
        self._device.seed(number)
        for each in self:
            each.seed(number)

    def switches(self) -> Switches:
        return {name: each.switches() for name, each in self._adopted.items()}

    def enter(self, switches: Switches) -> None:
        """Put these in force. Any that they leave out are as the suite's import left them."""
        for name, each in self._adopted.items():
            each.enter({**self._first_switches[name], **switches.get(name, {})})

    def on_own_stream(self, outputs: Sequence[object]) -> Framework | None:
        """The framework that made these outputs, if it has a stream of its own."""
        owners = map(self.owner, outputs)
        return next((each for each in owners if each and each.has_own_stream), None)

    def wait(self, outputs: Iterable[object]) -> None:
        for output in outputs:
            if framework := self.owner(output):
                framework.wait(output)

    def allocated_bytes(self, run: Callable[[], object], outputs: Sequence[object]) -> int | None:
        """Make one call, and add up the allocators' peaks. `outputs` are an earlier call's."""
        if alone := self.on_own_stream(outputs):
            return alone.allocated_bytes(run)
        peaks: list[int | None] = []

        def count(framework: Framework, inner: Callable[[], object]) -> None:
            peaks.append(framework.allocated_bytes(inner))

        def count_on_device() -> None:
            peaks.append(self._device.allocated_bytes(run))

        # Ours is the innermost, since on the CPU it would count the others' Python objects.
        counted: Callable[[], object] = count_on_device
        for each in self:
            if not each.has_own_stream:
                counted = partial(count, each, counted)
        counted()
        return None if None in peaks else sum(filter(None, peaks))

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError) or any(each.is_out_of_memory(error) for each in self)

    def release_memory(self) -> None:
        for each in self:
            each.release_memory()

    def environment(self) -> dict[str, str]:
        return {name: value for each in self for name, value in each.environment().items()}
