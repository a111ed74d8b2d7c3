"""One step of AdamW over the four matrices of a transformer block."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from opwatch import Call, Device, Work
from opwatch.collector.suites.pytorch._layer import (
    ITEM_BYTES,
    TOLERANCES,
    at_shapes,
    compiled,
    normal,
)

_RATE, _DECAY = 0.1, 0.5  # large, so that a step stands out from the rounding of 16 bits
# Parameter, gradient and both moments are read, and all but the gradient are written.
_TENSORS_MOVED, _FLOPS = 7, 14


@at_shapes([{"width": 128}], [{"width": 768}, {"width": 1600}])  # BERT-Tiny, GPT-2 and GPT-2 XL
def torch_adamw(device: Device, dtype: str, width: int) -> dict[str, Call]:
    # Compiling any optimizer warns that its step's label for the profiler is dropped.
    for module in ("torch", "ctx_manager"):  # which of them does so depends on the release
        logging.getLogger(f"torch._dynamo.variables.{module}").setLevel(logging.ERROR)
    shapes = ((3 * width, width), (width, width), (4 * width, width), (width, 4 * width))
    first = [normal(device, dtype, *shape, scale=0.1) for shape in shapes]
    # Away from zero, or their squares would underflow in float16.
    gradients = [each + each.sign() for each in (normal(device, dtype, *s) for s in shapes)]
    entries = sum(each.numel() for each in first)

    def reference() -> list[torch.Tensor]:
        """From empty moments, a step is the learning rate against the gradient's sign."""
        pairs = zip(first, gradients, strict=True)
        return [p.float() * (1 - _RATE * _DECAY) - _RATE * g.float().sign() for p, g in pairs]

    def stepping(wrap: Callable[[Any], Any] = lambda step: step, **way: bool) -> Call:
        parameters = [each.clone().requires_grad_() for each in first]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        optimizer = torch.optim.AdamW(parameters, _RATE, eps=1e-4, weight_decay=_DECAY, **way)

        def reset() -> None:
            for parameter, values in zip(parameters, first, strict=True):
                parameter.detach().copy_(values)
                for state in optimizer.state.get(parameter, {}).values():
                    state.zero_()

        return Call(
            wrap(optimizer.step),
            outputs=parameters,
            reset=reset,
            work=Work(_TENSORS_MOVED * ITEM_BYTES * entries, _FLOPS * entries),
            reference=reference,
            tolerance=TOLERANCES[dtype],
            library="torch",
        )

    return {
        "fused": stepping(fused=True),
        "eager": stepping(foreach=True),
        "compiled": stepping(lambda step: compiled(step, first[0]), foreach=True),
    }
