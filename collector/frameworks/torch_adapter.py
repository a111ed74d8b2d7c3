"""PyTorch, which works on our stream, so that the gate, the events and CUPTI all apply to it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from opwatch.collector.frameworks.framework import Framework

if TYPE_CHECKING:
    from opwatch.collector.devices.device import Device

_Switch = tuple[Callable[[], Any], Callable[[Any], object]]
_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
_MOST_COMPILES = 100_000


def _backend(path: str) -> _Switch:
    owner, _, name = f"backends.{path}".rpartition(".")
    return (
        lambda: getattr(attrgetter(owner)(torch), name),
        lambda value: setattr(attrgetter(owner)(torch), name, value),
    )


def _attention(name: str) -> _Switch:
    cuda = torch.backends.cuda
    return getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp")


# Setting one TF32 switch changes others, so the older come first, and each before its parts.
_SWITCHES: Mapping[str, _Switch] = {
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "deterministic": (
        torch.are_deterministic_algorithms_enabled,
        torch.use_deterministic_algorithms,
    ),
    **{name: _attention(name) for name in ("flash", "mem_efficient", "cudnn", "math")},
    **{
        path: _backend(path)
        for path in (
            *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
            *("fp32_precision", "cudnn.fp32_precision"),
            *("cuda.matmul.fp32_precision", "cudnn.conv.fp32_precision"),
            *("cudnn.rnn.fp32_precision", "mkldnn.enabled"),
            "cuda.matmul.allow_fp16_accumulation",
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
        )
    },
}


class Adapter(Framework):
    def __init__(self, device: "Device") -> None:
        super().__init__(device)
        self._stream: torch.cuda.Stream | None = None
        if device.kind == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(device.index)
            # The suite's import may have made tensors on the default stream, which ours ignores.
            torch.cuda.synchronize()
            self._stream = torch.cuda.ExternalStream(device.stream_pointer, device.index)

    def handle(self) -> torch.device:
        if self._device.kind == "cpu":
            return torch.device("cpu")
        if self._stream is None:
            raise RuntimeError(f"PyTorch {torch.__version__} cannot use this GPU")
        return torch.device("cuda", self._device.index)

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def to_host(self, tensor: torch.Tensor) -> NDArray[Any]:
        if tensor.is_cuda and self._device.kind == "cpu":
            raise RuntimeError(
                "a tensor is on a GPU, but this run times the CPU: make it on device.torch"
            )
        tensor = tensor.detach()
        if tensor.is_nested:
            tensor = torch.nested.to_padded_tensor(tensor, 0)
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        dtype = tensor.dtype
        if dtype.is_floating_point and dtype not in _NUMPY_FLOATS:
            dtype = torch.float32
        elif dtype is torch.complex32:
            dtype = torch.complex64
        return np.asarray(tensor.to("cpu", dtype, copy=True).numpy(force=True))

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.handle(), copy=True).requires_grad_(tensor.requires_grad)

    def overwrite(self, tensor: torch.Tensor, values: NDArray[Any]) -> bool:
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            return False
        if any(
            size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        ):
            return False  # it is broadcast, so its entries share their memory
        # Through `data`, so that autograd does not refuse a later backward pass over it.
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(torch.tensor(values))
        return True

    def shares_memory(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        if one.layout is not torch.strided or other.layout is not torch.strided:
            return one is other
        return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())

    def seed(self, number: int) -> None:
        torch.default_generator.manual_seed(number)
        if self._stream is not None:
            torch.cuda.manual_seed(number)

    def switches(self) -> Mapping[str, object]:
        found = {}
        for name, (read, _) in _SWITCHES.items():
            # A release may lack one, and the older TF32 switches raise once the newer are set.
            with suppress(AttributeError, RuntimeError):
                found[name] = read()
        return found

    def enter(self, switches: Mapping[str, object]) -> None:
        if self._stream is not None:
            torch.cuda.set_stream(self._stream)
        for name, (read, write) in _SWITCHES.items():
            with suppress(AttributeError, RuntimeError):
                if name not in switches or read() == switches[name]:
                    continue
            write(switches[name])
        if dynamo := sys.modules.get("torch._dynamo"):
            # Left alone, `torch.compile` gives a function's second shape slower, dynamic kernels,
            # and its ninth none at all. A time would then depend on the cases that ran before.
            dynamo.config.automatic_dynamic_shapes = False
            dynamo.config.recompile_limit = _MOST_COMPILES
            dynamo.config.accumulated_recompile_limit = _MOST_COMPILES

    def allocated_bytes(self, run: Callable[[], object]) -> int | None:
        if self._stream is not None and torch.cuda.get_allocator_backend() != "native":
            run()
            return None  # cudaMallocAsync counts no requests, and would read as 0
        if self._stream is not None:
            # What was requested, since the blocks that serve it depend on what ran before.
            requested = partial(torch.cuda.memory_stats, self._device.index)
            torch.cuda.reset_peak_memory_stats(self._device.index)
            before = requested().get("requested_bytes.all.current", 0)
            run()
            return int(requested().get("requested_bytes.all.peak", 0) - before)
        if self._device.kind != "cpu":
            run()
            return 0
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            run()
        return _peak_bytes(profile.kineto_results.experimental_event_tree())

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, torch.OutOfMemoryError)

    def release_memory(self) -> None:
        if self._stream is not None:
            torch.cuda.empty_cache()

    def environment(self) -> Mapping[str, str]:
        switches = self.switches()
        precision = switches.get("cuda.matmul.fp32_precision")
        convolution = switches.get("cudnn.conv.fp32_precision")
        fields = {
            "torch_tf32_matmul": precision == "tf32"
            or switches.get("matmul_precision", "highest") != "highest",
            "torch_tf32_cudnn": convolution == "tf32" or switches.get("cudnn.allow_tf32", False),
            "torch_cudnn_enabled": switches["cudnn.enabled"],
            "torch_cudnn_benchmark": switches["cudnn.benchmark"],
            "torch_cudnn_deterministic": switches["cudnn.deterministic"],
        }
        found = {name: str(value).lower() for name, value in fields.items()}
        if self._stream is not None:
            found["torch_cuda"] = str(torch.version.cuda)
            # It raises where the loaded cuDNN is older than the one that PyTorch was built for.
            with suppress(RuntimeError):
                if packed := torch.backends.cudnn.version():
                    major, rest = divmod(packed, 10_000 if packed >= 90_000 else 1000)
                    found["torch_cudnn"] = f"{major}.{rest // 100}.{rest % 100}"
        return found


def _peak_bytes(tree: Iterable[Any]) -> int:
    """Freeing a block that is older than the call does not count."""
    sizes: dict[int, int] = {}
    peak = held = 0
    for event in sorted(_allocations(tree), key=attrgetter("start_time_ns")):
        block = event.extra_fields
        if block.alloc_size > 0:
            sizes[block.ptr] = block.alloc_size
            held += block.alloc_size
            peak = max(peak, held)
        else:
            held -= sizes.pop(block.ptr, 0)
    return peak


def _allocations(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.name == "[memory]":
            yield event
        yield from _allocations(event.children)
