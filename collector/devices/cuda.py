"""The CUDA device. This is the only file that imports CuPy, and it holds as little as it can."""

import ctypes
import os
import random
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import Any, cast

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from opwatch.collector import cudnn
from opwatch.collector.devices import host, nvml
from opwatch.collector.devices.device import POISON_BYTE, Cuda
from opwatch.collector.devices.energy import EnergyMeter
from opwatch.collector.devices.kernel import (
    SIGNATURE_INTS,
    DeviceKernel,
    Dim3,
    Program,
    parse_signatures,
)
from opwatch.collector.devices.stream_timer import GATE_TIMEOUT_NS, KERNELS, StreamTimer
from opwatch.model.errors import Unavailable
from opwatch.model.result import Telemetry
from opwatch.model.spelling import gpu_model

runtime = cupy.cuda.runtime

_DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must opt in to more
_TICK_SAMPLES, _TICK_ROUNDS = 256, 40_000  # one thread takes some 0.1 ms over that many rounds


class CudaDevice(Cuda):
    """Opening it makes a context and launches nothing: another run may be measuring the card."""

    def __init__(self, index: int) -> None:
        super().__init__()
        count = runtime.getDeviceCount()
        if index >= count:
            raise Unavailable(f"this process sees only {count} GPU(s), numbered from 0")
        self._identify(index)
        runtime.setDevice(index)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Entered for good: on leaving any `with stream:`, CuPy forgets one that was set by `use()`.
        self._stream.__enter__()
        self._pool = cupy.get_default_memory_pool()
        self._meter = EnergyMeter(self._card.energy_j, self.synchronize) if self._card else None
        self._is_warm = False
        self._idle_s = 0.0

        def attribute(name: str) -> int:
            return int(runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), index))

        self.xp = cupy
        self.index = index
        self.stream_pointer = self._stream.ptr
        self.sm_count = attribute("MultiProcessorCount")
        self.max_threads_per_sm = attribute("MaxThreadsPerMultiProcessor")
        self.cache_bytes = attribute("L2CacheSize")
        # The clock is in kHz and the width in bits, and memory transfers twice a cycle.
        peak = 2 * 1000 * attribute("MemoryClockRate") * attribute("GlobalMemoryBusWidth") / 8
        self.peak_bytes_per_s = peak or None
        self.environment = host.environment() | _versions() | dict(self.environment)

    def _identify(self, index: int) -> None:
        """Call it before the context is made, while no memory on the card is ours."""
        name = runtime.getDeviceProperties(index)["name"].decode()
        self.model = gpu_model(name)
        pci_bus_id = runtime.deviceGetPCIBusId(index)
        instance = _instance_uuid(index) if " MIG " in name else None
        # A suite may have made a context as it was imported.
        has_context = bool(cupy.cuda.driver.ctxGetCurrent())
        self.environment = {}
        self._card: nvml.Card | None = None
        try:
            self._card = card = nvml.Card(pci_bus_id, instance)
            self.environment, self.notes = card.environment(), card.notes
            self.link_bytes_per_s = card.link_bytes_per_s()
            card.look_for_neighbours(has_context=has_context)
        except Unavailable as error:
            self.notes = (f"Clocks, throttling and the driver version were not read ({error}).",)
        self.key = instance or self.environment.get("gpu_uuid", pci_bus_id)

    @cached_property
    def _scratch(self) -> Any:
        return cupy.empty(2 * self.cache_bytes // 4 + 1, np.float32)

    @cached_property
    def _timer(self) -> StreamTimer:
        # With unified addressing, mapped host memory has the same address on the device.
        address = runtime.hostAlloc(8, runtime.hostAllocMapped)
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        gate = self.kernel(KERNELS, "gate", together=["load"])
        load = self.kernel(KERNELS, "load", together=["gate"])
        return StreamTimer(
            flags=cast("list[int]", (ctypes.c_int * 2).from_address(address)),
            launch_gate=gate.bind(address, GATE_TIMEOUT_NS, grid=1, block=1),
            launch_load=load.bind(self._scratch, 50_000, grid=4 * self.sm_count, block=256),
            flush_cache=self.flush_cache,
            record_start=partial(start.record, self._stream),
            record_end=partial(end.record, self._stream),
            elapsed_s=lambda: float(cupy.cuda.get_elapsed_time(start, end)) / 1000,
            synchronize=self.synchronize,
            synchronize_stream=self._stream.synchronize,
        )

    def _build(self, program: Program) -> Mapping[str, DeviceKernel]:
        module = cupy.RawModule(
            code=program.described(),
            options=program.nvrtc_options(),
            name_expressions=[*program.names, "opwatch_describe"],
        )
        numbers = cupy.empty(SIGNATURE_INTS * len(program.names), np.int32)
        module.get_function("opwatch_describe")((1,), (1,), (numbers,))
        signatures = parse_signatures(numbers.get().tolist())
        return {
            name: DeviceKernel(
                name, parameters, cupy.ndarray, partial(_bind, module.get_function(name))
            )
            for name, parameters in zip(program.names, signatures, strict=True)
        }

    def to_device(self, array: NDArray[Any]) -> Any:
        return cupy.asarray(array, blocking=True)

    def to_host(self, array: Any) -> NDArray[Any]:
        self.synchronize()
        return np.asarray(cupy.asnumpy(array))

    def pinned(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = np.frombuffer(cupy.cuda.alloc_pinned_memory(size_bytes or 1), np.uint8, size_bytes)
        memory.fill(POISON_BYTE)
        return memory.view(dtype).reshape(shape)

    def synchronize(self) -> None:
        # The whole device, so that work which a library puts on its own streams is waited for.
        runtime.deviceSynchronize()

    def poisoning(self) -> AbstractContextManager[None]:
        def allocate(size_bytes: int) -> Any:
            pointer = self._pool.malloc(size_bytes)
            # A graph that is being captured would take the fill in, and repeat it while timed.
            if size_bytes and not cupy.cuda.get_current_stream().is_capturing():
                # On the current stream, so that it comes before whatever fills the buffer.
                pointer.memset_async(POISON_BYTE, size_bytes)
            return pointer

        return cast("AbstractContextManager[None]", cupy.cuda.using_allocator(allocate))

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0])

    def release_memory(self) -> None:
        self._pool.free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def look_for_neighbours(self) -> None:
        if self._card:
            self._card.look_for_neighbours(has_context=True)

    def warm_up(self) -> None:
        try:
            self._timer.warm_up(first=not self._is_warm)
            if not self._is_warm:
                self._measure_tick()
                self._measure_floor()
        except Exception as error:
            if self._is_warm:
                raise  # a variant may have broken the context, and a new worker will tell
            raise Unavailable(f"The GPU cannot run the timer's own kernels: {error}") from error
        self._is_warm = True

    def _measure_tick(self) -> None:
        load = self.kernel(KERNELS, "load", together=["gate"])
        # Even steps could happen to be a tick long, and would then look like a grid.
        lengths = random.Random(0).sample(range(_TICK_ROUNDS), _TICK_SAMPLES)
        launches = (load.bind(self._scratch, rounds, grid=1, block=1) for rounds in lengths)
        if tick_ns := self._timer.measure_tick_ns(launches):
            self.tick_s = tick_ns / 1e9
            self.environment = {**self.environment, "timer_tick_ns": str(tick_ns)}

    def _measure_floor(self) -> None:
        load = self.kernel(KERNELS, "load", together=["gate"])
        self._idle_s = self._timer.measure_idle_s(load.bind(self._scratch, 0, grid=1, block=1))

    def seed(self, number: int) -> None:
        super().seed(number)
        # `cupy.random.seed` would load cuRAND, whether or not the suite has a use for it.
        os.environ["CUPY_SEED"] = str(number)
        cupy.random.reset_states()

    def outlasts_stream(self, run: Callable[[], object]) -> bool:
        return self._timer.outlasts_stream(run)

    def launched_nothing(self, device_s: float) -> bool:
        return device_s < self._idle_s

    def flush_cache(self) -> None:
        # Every device sample starts here. Had a variant left another stream current, the events
        # would time nothing, for that variant and for all that follow.
        self._stream.use()
        self._scratch.data.memset_async(0, self._scratch.nbytes, self._stream)

    def time_device(self, run: Callable[[], object], *, gated: bool) -> float | None:
        return self._timer.time_device(run, gated=gated)

    def time_host(self, run: Callable[[], object]) -> tuple[float, float]:
        return self._timer.time_host(run)

    def allocated_bytes(self, run: Callable[[], object]) -> int:
        with _PoolWatch() as watch:
            run()
        self.synchronize()
        return int(watch.peak_bytes)

    def energy_j(self, run: Callable[[], object], call_s: float) -> float | None:
        return self._meter.joules_per_call(run, call_s) if self._meter else None

    def telemetry(self) -> Telemetry | None:
        return self._card.telemetry() if self._card else None


class _PoolWatch(cupy.cuda.MemoryHook):  # type: ignore[misc]
    """Follows what is asked of CuPy's pools. A pool's own size depends on what ran before."""

    name = "opwatch"

    def __init__(self) -> None:
        self.peak_bytes = self._held_bytes = 0
        self._sizes: dict[int, int] = {}

    def malloc_postprocess(self, *, mem_ptr: int, mem_size: int, **_: int) -> None:
        if mem_ptr:  # it is 0 where the allocation failed
            self._sizes[mem_ptr] = mem_size
            self._held_bytes += mem_size
            self.peak_bytes = max(self.peak_bytes, self._held_bytes)

    def free_postprocess(self, *, mem_ptr: int, **_: int) -> None:
        self._held_bytes -= self._sizes.pop(mem_ptr, 0)


def _bind(
    kernel: Any, grid: Dim3, block: Dim3, shared_bytes: int, arguments: tuple[Any, ...]
) -> Callable[[], None]:
    if shared_bytes > _DEFAULT_SHARED_BYTES:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    # CuPy takes a struct by value as a host array of one element.
    values = tuple(np.array([each]) if isinstance(each, np.void) else each for each in arguments)
    return partial(kernel, grid, block, values, shared_mem=shared_bytes)


def _instance_uuid(index: int) -> str:
    """NVML's name for a MIG instance. CuPy cuts a UUID at a zero byte, so the driver is asked."""
    driver = ctypes.CDLL("libcuda.so.1")
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    status = driver.cuDeviceGet(ctypes.byref(device), index)
    # The first version of this function gives the UUID of the whole card.
    if status := status or driver.cuDeviceGetUuid_v2(raw, device):
        raise Unavailable(f"the driver does not name this MIG instance (status {status})")
    return f"MIG-{uuid.UUID(bytes=raw.raw)}"


def _versions() -> dict[str, str]:
    def dotted(packed: int) -> str:
        return f"{packed // 1000}.{packed % 1000 // 10}"

    capability = cupy.cuda.Device().compute_capability  # as "90" or "120"
    versions = {
        "compute_capability": f"{capability[:-1]}.{capability[-1]}",
        "numpy": np.__version__,
        "cupy": cupy.__version__,
        "cupy_runtime": dotted(runtime.runtimeGetVersion()),  # linked into CuPy
        "driver_cuda": dotted(runtime.driverGetVersion()),
        "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
    }
    with suppress(Exception):  # CuPy runs without an installed runtime; its errors here vary
        versions["cuda"] = dotted(cupy.cuda.get_local_runtime_version())
    if loaded := cudnn.loaded_version():
        versions["cudnn"] = loaded
    return versions
