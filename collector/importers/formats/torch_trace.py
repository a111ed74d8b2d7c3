"""Op stats from a PyTorch profiler trace.

GPU work is tied to its launch by a correlation id, and the launch to the innermost op that its
thread was in. An op's host time is its own duration less that of the ops inside it, so it includes
its CUDA calls.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from opwatch.collector.importers.formats.op_totals import PROFILE_SCOPE, OpTotal, op_results
from opwatch.collector.importers.formats.torch_events import NONE, Events
from opwatch.collector.importers.parsed_run import ParsedRun
from opwatch.collector.importers.parsing.document import Document
from opwatch.collector.importers.parsing.flaw import Flaw
from opwatch.collector.importers.parsing.json_node import Node
from opwatch.model.result import Kernel
from opwatch.model.spelling import cuda_version, gpu_model

SOURCE = "torch-profiler"

Integers = NDArray[np.int64]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAUSIBLE_NS = (1.4e18, 7e18)  # from 2014; less is a clock that began at boot
_ROWS_AT_ONCE = 50_000


def recognises(document: Document) -> bool:
    return document.has("traceEvents")


def read(document: Document) -> list[ParsedRun]:
    events: Events = document.value["traceEvents"]
    ops = np.frombuffer(events.ops, np.int64).reshape(-1, 5)
    launches = np.frombuffer(events.launches, np.int64).reshape(-1, 3)
    work = np.frombuffer(events.work, np.int64).reshape(-1, 5)
    if not len(ops) and not len(work):
        raise Flaw("this trace has no PyTorch op and no GPU work", "key traceEvents")
    starts = np.concatenate([ops[:, 1], work[:, 0]])
    # Kineto writes 0 for a start that it lost, and its base time may be three months earlier.
    first_ns = int(starts.min(where=starts > 0, initial=starts.max()))
    cluster = document["distributedInfo"]
    driver = document["cuda_driver_version"].optional_text()
    rank = cluster["rank"].optional_text()
    # Only named keys are read: a trace's metadata may hold the whole environment, secrets and all.
    parsed_run = ParsedRun(
        SOURCE,
        op_results(_totals(events, ops, launches, work)),
        testbed=document["host_name"].optional_text(),
        gpu=_gpu(document["deviceProperties"], events),
        started_at=_started_at(document["baseTimeNanoseconds"], first_ns),
        environment={
            "cuda": document["cuda_runtime_version"].optional_text(),
            "cuda_driver": driver and cuda_version(driver),
            "nccl": cluster["nccl_version"].optional_text(),
        },
        labels={"rank": rank} if rank else {},
        scope=PROFILE_SCOPE,
    )
    return [parsed_run]


def _totals(
    events: Events, ops: Integers, launches: Integers, work: Integers
) -> dict[str, OpTotal]:
    names, configurations = list(events.names), list(events.configurations)
    self_ns, launchers = _sweep(ops, launches, len(names))
    totals: dict[str, OpTotal] = defaultdict(OpTotal)
    for name, calls, host_ns in zip(names, np.bincount(ops[:, 3]).tolist(), self_ns, strict=True):
        totals[name] = OpTotal(device_calls=calls, host_calls=calls, host_s=host_ns / 1e9)

    _, durations, kinds, correlations, links = work.T
    owners = _look_up(correlations, launches[:, 2], launchers)
    # Where the launch was not recorded, or under another thread id, the work may name its op.
    # Some versions fill that field with the correlation id, which names no op.
    linked = _look_up(np.where(links == correlations, NONE, links), ops[:, 4], ops[:, 3])
    owners = np.where(owners == NONE, linked, owners)

    pairs, groups = np.unique(owners * len(configurations) + kinds, return_inverse=True)
    sums = pairs.tolist(), np.bincount(groups).tolist(), np.bincount(groups, durations).tolist()
    for pair, count, total_ns in zip(*sums, strict=True):
        owner, kind = divmod(pair, len(configurations))
        name, *configuration = configurations[kind]
        total = totals[name if owner == NONE else names[owner]]
        total.device_calls += count if owner == NONE else 0
        total.device_s += total_ns / 1e9
        total.kernels.append(Kernel(name, count, total_ns / 1e9, *configuration))
    return totals


def _sweep(ops: Integers, launches: Integers, names: int) -> tuple[list[int], Integers]:
    """Each name's self time on the host, and for each launch the name of the op around it."""
    self_ns = [0] * names
    launchers = np.full(len(launches), NONE)
    stack: list[tuple[int, int]] = []  # the ops now open, as end and name
    current_thread = NONE
    for thread, start, end, name, launch in _in_order(ops, launches):
        if thread != current_thread:
            current_thread, stack = thread, []
        # Times may be whole microseconds, so a launch in an op's last one is still inside it.
        closed_by = start if launch == NONE else start - 1
        while stack and stack[-1][0] <= closed_by:
            stack.pop()
        if launch != NONE:
            launchers[launch] = stack[-1][1] if stack else NONE
            continue
        if stack:
            parent_end, parent = stack[-1]
            end = min(end, parent_end)  # rounding can let an op outlast its parent
            self_ns[parent] -= end - start
        self_ns[name] += end - start
        stack.append((end, name))
    return self_ns, launchers


def _in_order(ops: Integers, launches: Integers) -> Iterator[tuple[int, int, int, int, int]]:
    """Sort by thread and start. At one start the longer op is outer, and launches are last."""
    columns = (
        np.concatenate([ops[:, 0], launches[:, 0]]),
        np.concatenate([ops[:, 1], launches[:, 1]]),
        np.concatenate([ops[:, 2], launches[:, 1]]),
        np.concatenate([ops[:, 3], np.full(len(launches), NONE)]),
        np.concatenate([np.full(len(ops), NONE), np.arange(len(launches))]),
    )
    threads, starts, ends = columns[:3]
    order = np.lexsort((-ends, starts, threads))
    for at in range(0, len(order), _ROWS_AT_ONCE):
        chosen = order[at : at + _ROWS_AT_ONCE]
        yield from zip(*(column[chosen].tolist() for column in columns), strict=True)


def _look_up(wanted: Integers, keys: Integers, values: Integers) -> Integers:
    """The value of each wanted key, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where((keys[found] == wanted) & (wanted != NONE), values[found], NONE)


def _gpu(properties: Node, events: Events) -> str:
    """The models that did work, or else all that the host has."""
    models = {card["id"].optional_text(): card["name"].text() for card in properties.elements()}
    used = [models[device] for device in events.devices if device in models]
    return " + ".join(sorted({gpu_model(model) for model in used or models.values()}))


def _started_at(base: Node, first_ns: int) -> datetime | None:
    for since_epoch in (first_ns + (base.positive() or 0), first_ns):
        if _PLAUSIBLE_NS[0] < since_epoch < _PLAUSIBLE_NS[1]:
            return _EPOCH + timedelta(milliseconds=since_epoch // 1e6)
    return None
