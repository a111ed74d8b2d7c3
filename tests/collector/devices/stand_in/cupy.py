"""Stands in for CuPy, so that the CUDA device's own code runs where there is no GPU.

Arrays are NumPy's, kernels are built by the host's compiler, and work is done as it is submitted.
It shows that our calls fit together, not how a GPU behaves. `test_cuda.py` checks its names against
the real CuPy.
"""

import ctypes
import os
import time
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from opwatch.collector.cudnn import library
from opwatch.collector.devices import host_compiler
from opwatch.collector.devices.kernel import SIGNATURE_INTS, Program

__version__ = "0.0.stand-in"

if _cudnn := os.environ.get("STAND_IN_CUDNN"):
    library._candidates = lambda: [_cudnn]

_state = SimpleNamespace(allocator=None, gate=None, sticky=None, host_memory=[], load_ns=None)
_state.elsewhere_s = 0  # of work on another stream, which only a wait for the device waits for
_state.event_ns = 0  # when the last event was recorded
_NAME = b"NVIDIA Stand-in" + (b" MIG 1g.10gb" if "STAND_IN_MIG" in os.environ else b"")
_CAPABILITY = os.environ.get("STAND_IN_CAPABILITY", "90")
_ATTRIBUTES = {
    "MultiProcessorCount": 2,
    "MaxThreadsPerMultiProcessor": 512,
    "L2CacheSize": 4096,
    "MemoryClockRate": 2_000_000,
    "GlobalMemoryBusWidth": 4096,
}


def __getattr__(name):
    return getattr(np, name)


class _Pointer:
    def __init__(self, array):
        self.bytes = np.asarray(array).reshape(-1).view(np.uint8)

    def memset_async(self, value, size, stream=None):
        self.bytes[:size] = value


class ndarray(np.ndarray):
    @property
    def data(self):
        return _Pointer(self)

    def get(self):
        _synchronize()
        return np.array(self)


class _MemoryHook:
    def __enter__(self):
        _hooks.append(self)
        return self

    def __exit__(self, *_):
        _hooks.remove(self)


def _tell_hooks(event, **arguments):
    for hook in _hooks:
        getattr(hook, event)(device_id=0, **arguments)


def _malloc(size):
    memory = np.zeros(size, np.uint8)
    block = {"mem_ptr": memory.ctypes.data, "mem_size": -(-size // 512) * 512}
    _tell_hooks("malloc_postprocess", size=size, **block)
    weakref.finalize(memory, _tell_hooks, "free_postprocess", **block)
    return _Pointer(memory)


_hooks = []
_pool = SimpleNamespace(malloc=_malloc, free_all_blocks=lambda: None)


def get_default_memory_pool():
    return _pool


get_default_pinned_memory_pool = get_default_memory_pool


def empty(shape, dtype=float):
    pointer = (_state.allocator or _pool.malloc)(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return pointer.bytes.view(dtype).reshape(shape).view(ndarray)


def empty_like(array):
    return empty(array.shape, array.dtype)


def asarray(array, blocking=False):
    return np.array(array).view(ndarray)


def asnumpy(array):
    return np.array(array)


class RawModule:
    def __init__(self, code, options, name_expressions):
        if int(_CAPABILITY) < 75:  # as NVRTC 13 does
            raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture (-arch)")
        self._names = tuple(name_expressions[:-1])
        text = code.partition("// headers:")[0]
        folder = next((Path(each[2:]) for each in options if each.startswith("-I")), None)
        clock = "#define NOW_NS() 0\n"
        self._kernels = host_compiler.build(Program(clock + text, self._names, folder, ()))

    def get_function(self, name):
        if name == "opwatch_describe":
            return self._describe
        if name == "gate":
            return _gate
        if name == "load":
            return _load

        def launch(grid, block, args, *, shared_mem=0):
            values = [x[0] if type(x) is np.ndarray and x.size == 1 else x for x in args]
            self._kernels[name].binder(grid, block, shared_mem, tuple(values))()

        return launch

    def _describe(self, grid, block, args):
        for row, name in zip(args[0].reshape(-1, SIGNATURE_INTS), self._names, strict=True):
            numbers = [
                number
                for each in self._kernels[name].parameters
                for number in (
                    ord("?" if each.dtype is None else each.dtype.kind),
                    each.size,
                    each.is_pointer,
                )
            ]
            row[: len(numbers) + 1] = [*numbers, 0]


def _load(grid, block, args, *, shared_mem):
    """It lasts as its rounds say, however long the host took to launch it.

    An empty one so adds nothing, and the device finds no idle floor. One that was measured on the
    host's clock could, after a hiccup, lie above a small op's time and flag it `off_stream`.
    """
    _state.load_ns = 2 * int(args[1])


def _gate(grid, block, args, *, shared_mem):
    _state.gate = (ctypes.c_int * 2).from_address(int(args[0]))


def _synchronize():
    _wait_for_gate()
    _state.load_ns = None
    if _state.elsewhere_s:
        time.sleep(_state.elsewhere_s)
        _state.elsewhere_s = 0


def _wait_for_gate():
    if _state.sticky:
        raise RuntimeError(_state.sticky)
    gate, _state.gate = _state.gate, None
    if gate is not None and not gate[0]:
        gate[1] = 1  # the host waits for the gate and the gate for the host, until it gives up


def _host_alloc(size, flags):
    _state.host_memory.append(ctypes.create_string_buffer(size))
    return ctypes.addressof(_state.host_memory[-1])


def _device_count():
    if error := os.environ.get("STAND_IN_CUDA_ERROR"):
        raise RuntimeError(error)
    return 1


@contextmanager
def _using_allocator(allocator):
    previous, _state.allocator = _state.allocator, allocator
    try:
        yield
    finally:
        _state.allocator = previous


class _Stream:
    def __init__(self, non_blocking):
        assert non_blocking
        self.ptr = 0x5000

    def use(self):
        return self

    __enter__ = use

    def is_capturing(self):
        return False

    def synchronize(self):
        _wait_for_gate()


class _Event:
    def record(self, stream):
        tick_ns = int(os.environ.get("STAND_IN_TICK_NS", "1"))
        if _state.load_ns is None:
            _state.event_ns = time.perf_counter_ns()
        else:
            _state.event_ns += _state.load_ns
        self._at_ns = _state.event_ns // tick_ns * tick_ns


random = SimpleNamespace(reset_states=lambda: None)
cuda = SimpleNamespace(
    Device=lambda: SimpleNamespace(compute_capability=_CAPABILITY),
    Stream=_Stream,
    get_current_stream=lambda: _Stream(non_blocking=True),
    Event=_Event,
    MemoryHook=_MemoryHook,
    get_elapsed_time=lambda start, end: (end._at_ns - start._at_ns) / 1e6,
    using_allocator=_using_allocator,
    alloc_pinned_memory=lambda size: bytearray(size + 100),  # the pool rounds sizes up
    get_local_runtime_version=lambda: 13000,
    driver=SimpleNamespace(ctxGetCurrent=lambda: int("STAND_IN_CONTEXT" in os.environ)),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        getDeviceCount=_device_count,
        setDevice=lambda index: None,
        deviceGetAttribute=lambda attribute, index: _ATTRIBUTES[attribute],
        getDeviceProperties=lambda index: {"name": _NAME},
        deviceGetPCIBusId=lambda index: "0000:3B:00.0",
        deviceSynchronize=_synchronize,
        hostAlloc=_host_alloc,
        hostAllocMapped=2,
        memGetInfo=lambda: (2**32, 2**33),
        runtimeGetVersion=lambda: 13010,
        driverGetVersion=lambda: 13020,
        **{f"cudaDevAttr{name}": name for name in _ATTRIBUTES},
    ),
)
