"""What the suite's ops share: their cases, and a function's forward and backward pass as calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch._functorch import config as compiling

from opwatch import Call, Cuda, Device, Skip, Tolerance, Work, benchmark

Function = TypeVar("Function", bound=Callable[..., Any])
Shapes = Sequence[Mapping[str, object]]

DTYPES = ("bfloat16", "float16")
ITEM_BYTES = 2  # of both
# Sums of many rounded terms, whose error goes by the largest entry.
TOLERANCES = {"bfloat16": Tolerance(of_largest=3e-2), "float16": Tolerance(of_largest=5e-3)}


def at_shapes(anywhere: Shapes, on_gpus: Shapes) -> Callable[[Function], Function]:
    """Declare each shape in each dtype. The large ones would take one CPU core minutes."""

    def declare(function: Function) -> Function:
        rows = [*((Device, row) for row in anywhere), *((Cuda, row) for row in on_gpus)]
        for device, row in reversed(rows):  # as stacked decorators are applied
            benchmark(device, dtype=DTYPES, **row)(function)
        return function

    return declare


def normal(device: Device, dtype: str, *shape: int, scale: float = 1.0) -> torch.Tensor:
    return (scale * torch.randn(shape, device=device.torch)).to(getattr(torch, dtype))


def compiled(function: Callable[..., Any], on: torch.Tensor, **options: bool) -> Callable[..., Any]:
    """Where Inductor cannot compile, it may run the function as it is, and not say so."""

    def skip(*_: object) -> None:
        raise Skip("this card has no bfloat16 for Inductor to compile for")

    is_narrow = on.is_cuda and on.dtype is torch.bfloat16
    if is_narrow and not torch.cuda.is_bf16_supported(including_emulation=False):
        return skip
    made: Callable[..., Any] = torch.compile(function, **options)
    return made


@dataclass(frozen=True, slots=True)
class Layer:
    """A function of tensors. Its reference is `exact`, or itself, on the same inputs in float32."""

    function: Callable[..., torch.Tensor]
    inputs: tuple[torch.Tensor, ...]
    dtype: str
    forward_work: Work
    backward_work: Work
    exact: Callable[..., torch.Tensor] | None = None
    library: str = "torch"
    slack: float = 1  # times the usual tolerance

    def forward(self, function: Callable[..., torch.Tensor] | None = None) -> Call:
        """`function` is another way to compute it, such as its compiled form."""
        run = partial(function or self.function, *self.inputs)
        return self._call(run, self.forward_work, lambda: self._exact(self._widened()))

    def backward(self, function: Callable[..., torch.Tensor] | None = None) -> Call:
        """Only the backward pass is timed. The forward one is made once, in the first call."""

        @cache
        def forward() -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
            leaves = [each.detach().requires_grad_() for each in self.inputs]
            # A compiled backward pass that reuses the saved tensors' memory could run only once.
            with compiling.patch(donated_buffer=False):
                output = (function or self.function)(*leaves)
            return output, leaves, self._upstream(output)

        def reference() -> Any:
            leaves = [each.requires_grad_() for each in self._widened()]
            output = self._exact(leaves)
            return torch.autograd.grad(output, leaves, self._upstream(output))

        def run() -> Any:
            return torch.autograd.grad(*forward(), retain_graph=True)

        return self._call(run, self.backward_work, reference)

    def compiled(self) -> Callable[..., torch.Tensor]:
        return compiled(self.function, self.inputs[0], fullgraph=True)

    def _upstream(self, output: torch.Tensor) -> torch.Tensor:
        """The gradient from the next layer, which has the same values in every precision."""
        generator = torch.Generator(output.device).manual_seed(0)
        values = torch.randn(output.shape, generator=generator, device=output.device)
        return torch.empty_like(output).copy_(values.to(getattr(torch, self.dtype)))

    def _widened(self) -> list[torch.Tensor]:
        return [each.float() for each in self.inputs]

    def _exact(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return (self.exact or self.function)(*inputs)

    def _call(self, run: Callable[[], Any], work: Work, reference: Callable[[], Any]) -> Call:
        tolerance = Tolerance(of_largest=self.slack * TOLERANCES[self.dtype].of_largest)
        return Call(run, work=work, reference=reference, tolerance=tolerance, library=self.library)
