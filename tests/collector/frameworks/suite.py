"""Benchmarks as the frameworks' users write them, right and wrong. `test_suite.py` judges them."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from triton_kernels import add

from opwatch import Call, Op, Work, axis, benchmark, variant

BEFORE_ANY_SET_UP = jnp.ones(4)  # it starts JAX's backend, which reads its options only then


@benchmark(seq=(16, 32), dtype=("float32", "bfloat16"))
def attention(device, seq, dtype):
    q = torch.randn(2, 8, seq, 64, dtype=getattr(torch, dtype), device=device.torch)
    return lambda: torch.nn.functional.scaled_dot_product_attention(q, q, q)


@benchmark(dtype=(torch.bfloat16, torch.float8_e4m3fn))
def narrow(device, dtype):
    x = torch.randn(256, device=device.torch)
    return {
        "once": lambda: (2 * x).to(dtype),
        "twice": lambda: (2 * x.to(dtype).float() * 1.001).to(dtype),
        "mistaken": lambda: (3 * x).to(dtype),
    }


@benchmark()
def backward(device):
    x = torch.randn(64, 64, device=device.torch, requires_grad=True)
    y = (x @ x).sin().sum()
    return lambda: {"loss": y, "grads": [torch.autograd.grad(y, x, retain_graph=True)]}


@benchmark()
def training_step(device):
    model = torch.nn.Linear(8, 8, device=device.torch)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.randn(4, 8, device=device.torch)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.dropout(model(x)).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return {"first": step, "again": step}


@benchmark()
def torch_buffers(device):
    x = torch.randn(512, 512, device=device.torch)
    y, z, earlier = torch.empty_like(x), x.clone(), x.relu()
    return {
        "fresh": x.relu,
        "out": lambda: torch.clamp(x, min=0, out=y),
        "in_place": Call(z.relu_, reset=lambda: z.copy_(x)),
        "stale": lambda: earlier,
    }


_CUBLAS_DEFAULTS = {
    "allow_fp16_accumulation": False,
    "allow_fp16_reduced_precision_reduction": True,
    "allow_bf16_reduced_precision_reduction": True,
}


@benchmark(way=("older", "newer", "cudnn", "none"))
def switched(device, way):
    """It fails if an earlier case's switch is still in force."""
    assert torch.get_float32_matmul_precision() == "highest"
    assert torch.backends.cuda.matmul.fp32_precision == "none"
    for name, default in _CUBLAS_DEFAULTS.items():
        assert getattr(torch.backends.cuda.matmul, name) == default, name
        setattr(torch.backends.cuda.matmul, name, not default)
    if way == "older":
        torch.set_float32_matmul_precision("high")
    elif way != "none":
        (torch.backends if way == "newer" else torch.backends.cudnn).fp32_precision = "tf32"

    def run():
        assert (torch.backends.cuda.matmul.fp32_precision == "tf32") == (way != "none")

    return run


@benchmark()
def crowded(device):
    """The second variant runs out of memory once, as if the first held it."""

    def second():
        if not _WAS_REFUSED:
            _WAS_REFUSED.append(True)
            raise torch.OutOfMemoryError

    return {"first": lambda: None, "second": second}


_WAS_REFUSED = []


@benchmark(n=range(1, 11))
def compiled(device, n):
    """Ten shapes of one function, which is past the number at which Dynamo gives up."""
    x, graphs = torch.randn(n + 1, device=device.torch), []

    def backend(graph, examples):
        graphs.append([type(each) for each in examples])
        return graph

    fast = torch.compile(_gelu, backend=_through)
    _BACKEND[:] = [backend]

    def run():
        y = fast(x)
        assert graphs == [[torch.Tensor]], graphs  # once, and with no dynamic size
        return y

    return {"eager": lambda: _gelu(x), "compiled": run}


_BACKEND = []


def _through(graph, examples):
    return _BACKEND[0](graph, examples)


def _gelu(x):
    return x * torch.sigmoid(1.702 * x)


@benchmark(n=200)
def triton_add(device, n):
    x, y = torch.randn(2, n, device=device.torch)
    return {
        "torch": lambda: x + y,
        "triton": lambda: add(x, y, n),
        "short": lambda: add(x, y, n - 8),
    }


@benchmark(dtype=("float32", "bfloat16"))
def jax_matmul(device, dtype):
    x = jax.device_put(np.random.randn(384, 384).astype(jnp.dtype(dtype)), device.jax)
    multiply = jax.jit(lambda a: a @ a)
    earlier = multiply(x)
    return {"jit": lambda: multiply(x), "stale": lambda: earlier}


@benchmark()
def jax_dropped(device):
    x = jax.device_put(np.ones((384, 384), np.float32), device.jax)
    multiply = jax.jit(lambda a: a @ a)

    def run():
        assert multiply(x).is_ready()

    return run


class Doubled(Op):
    dtype: str = axis("bfloat16")

    def inputs(self, rng):
        return (torch.randn(64, dtype=torch.bfloat16, requires_grad=True),)

    def reference(self, inputs):
        return 2 * inputs[0].double()

    def work(self):
        return Work(bytes=4 * 64)

    @variant()
    def torch_sum(self, device, inputs):
        return lambda: inputs[0] + inputs[0]

    @variant()
    def torch_stale(self, device, inputs):
        y = 2 * inputs[0]
        return lambda: y

    @variant()
    def torch_in_place(self, device, inputs):
        return lambda: inputs[0].data.mul_(2)

    @variant()
    def jax_sum(self, device, inputs):
        x = jnp.asarray(inputs[0].detach().float().cpu().numpy(), jnp.bfloat16)
        return lambda: x + x

    @variant()
    def jax_stale(self, device, inputs):
        y = 2 * jnp.asarray(inputs[0].detach().float().cpu().numpy(), jnp.bfloat16)
        return lambda: y
