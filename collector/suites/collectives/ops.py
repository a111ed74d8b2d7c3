"""The four collectives, across sizes."""

from functools import cache, partial

from opwatch import Call, Cuda, Device, Tolerance, Work, benchmark
from opwatch.collector.suites.collectives._collective import Collective
from opwatch.collector.suites.collectives._group import Group

_DTYPES = ("float16", "float32")
_anywhere = benchmark(dtype=_DTYPES, bytes=(2**10, 2**16, 2**20, 2**24))
_on_gpus = benchmark(Cuda, dtype=_DTYPES, bytes=2**28)

_group = cache(Group)


@_anywhere
@_on_gpus
def all_reduce(device: Device, dtype: str, bytes: int) -> Call:
    return _call(device, Collective("all_reduce", dtype, bytes))


@_anywhere
@_on_gpus
def all_gather(device: Device, dtype: str, bytes: int) -> Call:
    return _call(device, Collective("all_gather", dtype, bytes))


@_anywhere
@_on_gpus
def reduce_scatter(device: Device, dtype: str, bytes: int) -> Call:
    return _call(device, Collective("reduce_scatter", dtype, bytes))


@_anywhere
@_on_gpus
def broadcast(device: Device, dtype: str, bytes: int) -> Call:
    return _call(device, Collective("broadcast", dtype, bytes))


def _call(device: Device, collective: Collective) -> Call:
    group = _group(device)
    part = group.part_in(collective)
    return Call(
        partial(group.call, part),
        outputs=part.output,
        reset=partial(group.arm, collective, part),
        work=Work(collective.bus_bytes(group.ranks), between_devices=True),
        reference=part.expected,
        tolerance=Tolerance(),
        library="nccl" if device.kind == "cuda" else "gloo",
    )
