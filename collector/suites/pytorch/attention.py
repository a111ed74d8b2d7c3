"""Scaled dot-product attention, by PyTorch's own choice of backend and by each of them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from opwatch import Call, Device, Skip, Work
from opwatch.collector.suites.pytorch._layer import ITEM_BYTES, Layer, at_shapes, normal

_BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}
_REFUSALS = ("No available kernel", "No viable backend", "execution plans", "No valid engine")

_shapes = at_shapes(
    [
        {"batch": 1, "heads": 2, "seq": 128, "head": 64, "causal": False},  # BERT-Tiny
        {"batch": 1, "heads": 12, "seq": 128, "head": 64, "causal": False},  # BERT-base
    ],
    [
        {"batch": 32, "heads": 12, "seq": 512, "head": 64, "causal": False},  # BERT-base
        {"batch": 8, "heads": 12, "seq": 1024, "head": 64, "causal": True},  # GPT-2
        {"batch": 1, "heads": 32, "seq": 2048, "head": 128, "causal": True},  # Llama 2 7B
    ],
)


@_shapes
def torch_attention(device: Device, **shape: Any) -> dict[str, Call]:
    layer, using = _attention(device, **shape)
    return {
        "auto": layer.forward(),
        "flash": using("flash", layer.forward),
        "cudnn": using("cudnn", layer.forward),
        "efficient": using("efficient", layer.forward),
        "math": using("math", layer.forward),
    }


@_shapes
def torch_attention_backward(device: Device, **shape: Any) -> dict[str, Call]:
    layer, using = _attention(device, **shape)
    return {
        "auto": layer.backward(),
        "flash": using("flash", layer.backward),
        "cudnn": using("cudnn", layer.backward),
        "efficient": using("efficient", layer.backward),
        "math": using("math", layer.backward),
    }


def _attention(
    device: Device, dtype: str, batch: int, heads: int, seq: int, head: int, causal: bool
) -> tuple[Layer, Callable[[str, Callable[..., Call]], Call]]:
    # Each backend that is left out warns of it, and the skip says as much.
    warnings.filterwarnings("ignore", ".*(kernel not used because|has been runtime disabled)")

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def using(name: str, direction: Callable[..., Call]) -> Call:
        def attend_by_backend(*inputs: torch.Tensor) -> torch.Tensor:
            with sdpa_kernel(_BACKENDS[name]):
                return attend(*inputs)

        call = direction(attend_by_backend)

        def run() -> object:
            try:
                return call.run()
            except RuntimeError as error:
                if any(refusal in str(error) for refusal in _REFUSALS):
                    raise Skip(f"the {name} backend does not run this case here") from None
                raise

        return replace(call, run=run)

    def exact(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores = q @ k.mT / math.sqrt(head)
        if causal:
            scores = scores + torch.full((seq, seq), -math.inf, device=q.device).triu(1)
        return scores.softmax(-1) @ v

    inputs = tuple(normal(device, dtype, batch, heads, seq, head) for _ in "qkv")
    each_bytes = ITEM_BYTES * batch * heads * seq * head
    # Two products forward and five backward, as FlashAttention counts them. A mask halves them.
    product_flops = 2 * batch * heads * seq**2 * head / (2 if causal else 1)
    works = Work(4 * each_bytes, 2 * product_flops), Work(8 * each_bytes, 5 * product_flops)
    return Layer(attend, inputs, dtype, *works, exact=exact), using
