"""The real CuPy with no driver under it: a dry run, in which a launch does nothing.

CuPy's compiled modules reach CUDA through tables of function pointers, and `install` replaces the
entries. Everything above them is real: arrays, pools, streams, type rules, NVRTC, the packing of
arguments. Device memory is the host's. Call it before `import cupy`, in a process of its own.
"""

import ctypes
import itertools
import time
from collections import Counter

_TYPES = {
    "PyObject *": ctypes.py_object,
    "float": ctypes.c_float,
    "int": ctypes.c_int,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
    "unsigned int": ctypes.c_uint,
}
_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_kept = []


class Calls:
    """What CuPy asked of CUDA."""

    def __init__(self):
        self.counts = Counter()
        self.streams = set()  # that work was put on
        self.capturing = set()  # the streams whose work would go into a graph
        self.kernels = {}  # from a mangled name to what should happen, given argument addresses


def replace(module, name, function, counts):
    """For Python's callers and for compiled ones."""

    def counted(*arguments):
        counts[name] += 1
        return function(*arguments)

    if hasattr(module, name):
        setattr(module, name, counted)
    signature = repr(module.__pyx_capi__[name]).split('"')[1]
    result, _, rest = signature.partition("(")
    parameters = [each for each in rest[:-1].split(", ") if each != "void"]
    own = sum("__pyx" not in each for each in parameters)
    types = [_TYPES.get(each, ctypes.c_void_p) for each in parameters]
    callback = ctypes.CFUNCTYPE(_TYPES[result.strip()], *types)(lambda *a: counted(*a[:own]))
    _kept.append((callback, signature.encode()))
    module.__pyx_capi__[name] = _new_capsule(callback, _kept[-1][1], None)


def install():
    from cupy_backends.cuda.api import driver, runtime

    calls = Calls()
    handles = itertools.count(0x1000)
    functions, recorded = {}, {}
    attributes = {
        75: 9,  # the compute capability, whose name CuPy keeps to itself
        runtime.cudaDevAttrMultiProcessorCount: 132,
        runtime.cudaDevAttrMaxThreadsPerMultiProcessor: 2048,
        runtime.cudaDevAttrL2CacheSize: 4096,
        runtime.cudaDevAttrMemoryClockRate: 2_000_000,
        runtime.cudaDevAttrGlobalMemoryBusWidth: 4096,
    }

    def nothing(*arguments):
        return None

    def handle(*arguments):
        return next(handles)

    def allocate(size, flags=0):
        return _libc.malloc(ctypes.c_size_t(size))

    def free(address):
        _libc.free(ctypes.c_void_p(address))

    def copy(target, source, size, kind, stream=0):
        calls.streams.add(stream)
        ctypes.memmove(target, source, size)

    def fill(target, value, size, stream=0):
        calls.streams.add(stream)
        ctypes.memset(target, value, size)

    def record(event, stream):
        calls.streams.add(stream)
        recorded[event] = time.perf_counter()

    def function(module, name):
        functions[number := handle()] = name
        return number

    def launch(number, *rest):
        *_, stream, addresses, _ = rest
        calls.streams.add(stream)
        calls.counts[functions[number]] += 1
        pointers = ctypes.cast(addresses, ctypes.POINTER(ctypes.c_void_p))
        calls.kernels.get(functions[number], nothing)(pointers)

    waits = ("deviceSynchronize", "streamSynchronize", "eventSynchronize")
    idle = ("setDevice", "_ensure_context", "streamDestroy", "eventDestroy", *waits)
    of_runtime = {
        **dict.fromkeys(idle, nothing),
        **dict.fromkeys(("streamCreateWithFlags", "streamCreateWithPriority"), handle),
        **dict.fromkeys(("getDevice", "eventQuery"), lambda *arguments: 0),
        **dict.fromkeys(("malloc", "hostAlloc"), allocate),
        **dict.fromkeys(("free", "freeHost"), free),
        **dict.fromkeys(("memcpy", "memcpyAsync"), copy),
        **dict.fromkeys(("memset", "memsetAsync"), fill),
        "streamIsCapturing": lambda stream: stream in calls.capturing,
        "getDeviceCount": lambda: 1,
        "deviceGetAttribute": lambda attribute, index: attributes.get(attribute, 0),
        "getDeviceProperties": lambda index: {"name": b"NVIDIA Dry run"},
        "deviceGetPCIBusId": lambda index: "0000:3B:00.0",
        "memGetInfo": lambda: (2**32, 2**33),
        "eventCreateWithFlags": handle,
        "eventRecord": record,
        "eventElapsedTime": lambda start, end: 1000 * (recorded[end] - recorded[start]),
        "pointerGetMemoryType": lambda address: runtime.memoryTypeUnregistered,
    }
    of_driver = {
        "ctxGetCurrent": lambda: 0,
        "moduleLoadData": handle,
        "moduleUnload": nothing,
        "moduleGetFunction": function,
        "launchKernel": launch,
    }
    for module, table in ((runtime, of_runtime), (driver, of_driver)):
        for name, stand_in in table.items():
            replace(module, name, stand_in, calls.counts)
    return calls
