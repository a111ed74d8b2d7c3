"""Matrix products and convolutions, which PyTorch hands to cuBLAS and cuDNN."""

from functools import partial
from typing import Any

import torch

from opwatch import Call, Device, Work
from opwatch.collector.suites.pytorch._layer import ITEM_BYTES, Layer, at_shapes, normal

# m tokens go from k features to n.
_matmul_shapes = at_shapes(
    [
        {"m": 128, "k": 128, "n": 512},  # BERT-Tiny's feed-forward layer
        {"m": 128, "k": 768, "n": 768},  # BERT-base's projections
    ],
    [
        {"m": 8192, "k": 768, "n": 3072},  # GPT-2's feed-forward layer
        {"m": 2048, "k": 4096, "n": 4096},  # Llama 2 7B's projections
        {"m": 2048, "k": 4096, "n": 11008},  # its feed-forward layer
        {"m": 1, "k": 4096, "n": 11008},  # the same while it generates
    ],
)
# ResNet-50's, from c channels to k. `size` is the input's height and width.
_convolution_shapes = at_shapes(
    [
        {"batch": 1, "c": 256, "k": 64, "size": 56, "filter": 1, "stride": 1},
        {"batch": 1, "c": 128, "k": 128, "size": 28, "filter": 3, "stride": 1},
    ],
    [
        {"batch": 64, "c": 3, "k": 64, "size": 224, "filter": 7, "stride": 2},
        {"batch": 64, "c": 64, "k": 64, "size": 56, "filter": 3, "stride": 1},
        {"batch": 64, "c": 1024, "k": 256, "size": 14, "filter": 1, "stride": 1},
        {"batch": 64, "c": 512, "k": 512, "size": 7, "filter": 3, "stride": 1},
    ],
)


@_matmul_shapes
def torch_matmul(device: Device, **shape: Any) -> Call:
    return _matmul(device, **shape).forward()


@_matmul_shapes
def torch_matmul_backward(device: Device, **shape: Any) -> Call:
    return _matmul(device, **shape).backward()


@_convolution_shapes
def torch_convolution(device: Device, **shape: Any) -> Call:
    return _convolution(device, **shape).forward()


@_convolution_shapes
def torch_convolution_backward(device: Device, **shape: Any) -> Call:
    return _convolution(device, **shape).backward()


def _matmul(device: Device, dtype: str, m: int, k: int, n: int) -> Layer:
    inputs = normal(device, dtype, m, k), normal(device, dtype, n, k, scale=k**-0.5)
    works = _works(inputs, m * n, 2 * m * k * n)
    library = "cublas" if device.kind == "cuda" else "torch"
    return Layer(torch.nn.functional.linear, inputs, dtype, *works, library=library)


def _convolution(
    device: Device, dtype: str, batch: int, c: int, k: int, size: int, filter: int, stride: int
) -> Layer:
    terms = c * filter**2
    made = (
        normal(device, dtype, batch, c, size, size),
        normal(device, dtype, k, c, filter, filter, scale=terms**-0.5),
    )
    # Channels last, which is the layout that tensor cores work in.
    inputs = tuple(each.contiguous(memory_format=torch.channels_last) for each in made)
    outputs = batch * k * (size // stride) ** 2
    convolve = partial(torch.nn.functional.conv2d, stride=stride, padding=filter // 2)
    library = "cudnn" if device.kind == "cuda" else "torch"
    works = _works(inputs, outputs, 2 * outputs * terms)
    return Layer(convolve, inputs, dtype, *works, library=library)


def _works(inputs: tuple[torch.Tensor, ...], outputs: int, flops: int) -> tuple[Work, Work]:
    """The backward pass reads both inputs too, and makes a product for the gradient of each."""
    entries = sum(each.numel() for each in inputs)
    return (
        Work(ITEM_BYTES * (entries + outputs), flops),
        Work(ITEM_BYTES * (2 * entries + outputs), 2 * flops),
    )
