"""Ops that work row by row and are bound by memory: norms, softmax and embedding."""

from typing import Any

import torch
from torch.nn import functional

from opwatch import Call, Device, Work
from opwatch.collector.suites.pytorch._layer import ITEM_BYTES, Layer, at_shapes, normal

_INDEX_BYTES = 8

_norm_shapes = at_shapes(
    [{"rows": 128, "width": 128}, {"rows": 512, "width": 768}],  # BERT-Tiny and BERT-base
    [{"rows": 8192, "width": 768}, {"rows": 8192, "width": 4096}],  # GPT-2 and Llama 2 7B
)
_softmax_shapes = at_shapes(
    [{"rows": 256, "width": 128}, {"rows": 1536, "width": 128}],  # the scores of those two BERTs
    [{"rows": 49152, "width": 512}, {"rows": 1024, "width": 50257}],  # BERT-base; GPT-2's logits
)
_embedding_shapes = at_shapes(
    [{"tokens": 128, "words": 30522, "width": 128}],  # BERT-Tiny
    [
        {"tokens": 8192, "words": 50257, "width": 768},  # GPT-2
        {"tokens": 2048, "words": 32000, "width": 4096},  # Llama 2 7B
    ],
)


@_norm_shapes
def torch_layer_norm(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _layer_norm(device, **shape)
    return {"eager": layer.forward(), "compiled": layer.forward(layer.compiled())}


@_norm_shapes
def torch_layer_norm_backward(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _layer_norm(device, **shape)
    return {"eager": layer.backward(), "compiled": layer.backward(layer.compiled())}


@_norm_shapes
def torch_rms_norm(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _rms_norm(device, **shape)
    return {"eager": layer.forward(), "compiled": layer.forward(layer.compiled())}


@_norm_shapes
def torch_rms_norm_backward(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _rms_norm(device, **shape)
    return {"eager": layer.backward(), "compiled": layer.backward(layer.compiled())}


@_softmax_shapes
def torch_softmax(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _softmax(device, **shape)
    return {"eager": layer.forward(), "compiled": layer.forward(layer.compiled())}


@_softmax_shapes
def torch_softmax_backward(device: Device, **shape: Any) -> dict[str, Call]:
    layer = _softmax(device, **shape)
    return {"eager": layer.backward(), "compiled": layer.backward(layer.compiled())}


@_embedding_shapes
def torch_embedding(device: Device, **shape: Any) -> Call:
    return _embedding(device, **shape).forward()


@_embedding_shapes
def torch_embedding_backward(device: Device, **shape: Any) -> Call:
    return _embedding(device, **shape).backward()


def _layer_norm(device: Device, dtype: str, rows: int, width: int) -> Layer:
    def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (width,), weight, bias)

    inputs = normal(device, dtype, rows, width), *(normal(device, dtype, width) for _ in range(2))
    # On the CPU, PyTorch sums the weight's gradient over the rows in 16 bits.
    slack = 4 if device.kind == "cpu" else 1
    return Layer(layer_norm, inputs, dtype, *_works(rows * width, 8, 13), slack=slack)


def _rms_norm(device: Device, dtype: str, rows: int, width: int) -> Layer:
    def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, (width,), weight, eps=1e-5)

    inputs = normal(device, dtype, rows, width), normal(device, dtype, width)
    return Layer(rms_norm, inputs, dtype, *_works(rows * width, 4, 9))


def _softmax(device: Device, dtype: str, rows: int, width: int) -> Layer:
    def softmax(x: torch.Tensor) -> torch.Tensor:
        return x.softmax(-1)

    return Layer(softmax, (normal(device, dtype, rows, width),), dtype, *_works(rows * width, 5, 4))


def _works(entries: int, forward_flops: int, backward_flops: int) -> tuple[Work, Work]:
    """One tensor is read and one written, and backward reads one more. FLOPs are for each entry."""
    return (
        Work(2 * ITEM_BYTES * entries, forward_flops * entries),
        Work(3 * ITEM_BYTES * entries, backward_flops * entries),
    )


def _embedding(device: Device, dtype: str, tokens: int, words: int, width: int) -> Layer:
    ids = torch.randint(words, (tokens,), device=device.torch)
    row_bytes = ITEM_BYTES * width
    return Layer(
        lambda table: functional.embedding(ids, table),
        (normal(device, dtype, words, width),),
        dtype,
        Work(tokens * (_INDEX_BYTES + 2 * row_bytes)),
        # The gradient is dense, so the whole table is written.
        Work(tokens * (_INDEX_BYTES + row_bytes) + words * row_bytes, tokens * width),
    )
