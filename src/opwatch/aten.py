"""What a suite from `opwatch extract` imports: tensors by their shape, and an ATen op's call."""

import keyword
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opwatch.collector.api.op import Call, Skip
from opwatch.collector.devices.device import Device

__all__ = ["Tensor", "TensorList", "aten_call"]

_SPELLED_OUT = 3  # tensors of a list, in an id


@dataclass(frozen=True, slots=True, init=False)
class Tensor:
    """An argument to fill with made-up values. Its shape, dtype and strides stand in the id.

    Floats are normal, or between 0 and 1 if `positive`. Whole numbers are drawn from 0 up to
    `below`, as indices need, and are otherwise 1.
    """

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None  # None is contiguous
    below: int | None
    positive: bool

    def __init__(
        self,
        *shape: int,
        dtype: str = "float32",
        strides: Sequence[int] | None = None,
        below: int | None = None,
        positive: bool = False,
    ) -> None:
        if not isinstance(getattr(torch, dtype, None), torch.dtype):
            raise ValueError(f"PyTorch has no dtype {dtype!r}")
        if strides is not None and len(strides) != len(shape):
            raise ValueError(f"the shape {shape} needs {len(shape)} strides, not {len(strides)}")
        values = (shape, dtype, None if strides is None else tuple(strides), below, positive)
        for name, value in zip(self.__dataclass_fields__, values, strict=True):
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        parts = ["x".join(map(str, self.shape)) or "0d"]
        parts += [self.dtype] if self.dtype != "float32" else []
        parts += [f"by{'x'.join(map(str, self.strides))}"] if self.strides else []
        return ":".join(parts)

    @property
    def entries(self) -> int:
        """How many its memory holds, gaps between strides included."""
        if not (self.strides and all(self.shape)):
            return math.prod(self.shape)
        return 1 + sum(
            (size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)
        )

    def made_on(self, device: torch.device) -> torch.Tensor:
        dtype, count = getattr(torch, self.dtype), (self.entries,)
        if device.type == "meta":  # it has no values
            memory = torch.empty(count, dtype=dtype, device=device)
        elif not (dtype.is_floating_point or dtype.is_complex):
            low, high = (0, self.below) if self.below else (1, 2)
            memory = torch.randint(low, high, count, device=device).to(dtype)
        elif self.positive:
            memory = torch.empty(count, device=device).uniform_(0.1, 0.9).to(dtype)
        else:
            memory = torch.randn(count, device=device).to(dtype)
        return (
            memory.as_strided(self.shape, self.strides) if self.strides else memory.view(self.shape)
        )


class TensorList:
    """An argument that is a list of tensors, as `cat` takes."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors

    def __str__(self) -> str:
        spelled = "+".join(map(str, self.tensors))
        if len(self.tensors) <= _SPELLED_OUT:
            return spelled
        return f"{len(self.tensors)}tensors:{zlib.crc32(spelled.encode()):08x}"

    def made_on(self, device: torch.device) -> list[torch.Tensor]:
        return [each.made_on(device) for each in self.tensors]


def aten_call(device: Device, op: Any, arguments: Mapping[str, object]) -> Call:
    """Call an overload such as `torch.ops.aten.linear.default`, with arguments by their names."""
    positional, named = bound_arguments(op, arguments, device.torch)
    written = [
        each
        for parameter, value in zip(
            op._schema.arguments, [*positional, *named.values()], strict=True
        )
        if parameter.alias_info and parameter.alias_info.is_write and not parameter.is_out
        for each in (value if isinstance(value, list) else [value])
        if isinstance(each, torch.Tensor)
    ]
    first = [each.clone() for each in written]

    def reset() -> None:
        """Or repeated calls in place would end in infinities, or in slow subnormal numbers."""
        for tensor, values in zip(written, first, strict=True):
            tensor.copy_(values)

    def run() -> object:
        try:
            return op(*positional, **named)
        except NotImplementedError:
            raise Skip(f"{op} does not run with these arguments on this device") from None

    # The values are made up, so a NaN among the outputs is nobody's fault.
    return Call(run, reset=reset if written else None, allow_non_finite=True, library="torch")


def parameter_name(parameter: Any) -> str:
    name: str = parameter.name
    return f"{name}_" if keyword.iskeyword(name) else name


def bound_arguments(
    op: Any, arguments: Mapping[str, object], device: torch.device
) -> tuple[list[Any], dict[str, Any]]:
    """Make a value for every parameter of the op, in the schema's order."""
    parameters = {parameter_name(each): each for each in op._schema.arguments}
    if unknown := arguments.keys() - parameters.keys():
        raise TypeError(f"{op} has no argument {min(unknown)}, only {', '.join(parameters)}")
    positional: list[Any] = []
    named = {}
    for name, parameter in parameters.items():
        value = arguments.get(name, parameter.default_value)
        if isinstance(value, Tensor | TensorList):
            # A trace has no devices. This op reads its seed on the host, and crashes on a GPU's.
            is_on_host = name.startswith("philox_") and "efficient_attention" in op.name()
            value = value.made_on(torch.device("cpu") if is_on_host else device)
        elif "Device" in str(parameter.real_type):
            value = device
        elif value is None and str(parameter.real_type) == "List[number]":
            value = [1.0] * len(positional[0])  # a `_foreach` op's factor for each tensor
        if parameter.kwarg_only:
            named[parameter.name] = value
        else:
            positional.append(value)
    return positional, named
