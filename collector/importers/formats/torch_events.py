"""The few numbers of each event of a PyTorch trace that op stats need, packed as they stream by."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from opwatch.collector.importers.parsing.flaw import Flaw, quoted
from opwatch.collector.importers.parsing.json_node import whole
from opwatch.model.units import shortened

# Kineto's categories, with the names that they had until 2022.
_OPS = frozenset({"cpu_op", "operator"})
_LAUNCHES = frozenset({"cuda_runtime", "cuda_driver", "runtime", "xpu_runtime"})
_WORK = frozenset({"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"})
_STEP = re.compile(r"ProfilerStep#(\d{1,15})$")
# Older traces file these annotations as ops, and later ones do not.
_ANNOTATION = re.compile(r"ProfilerStep#|Optimizer\.\w+#|enumerate\(DataLoader\)#")
# Past this, as where every call has another sequence length, further shapes count as one.
_MOST_SHAPES = 100_000
_LONGEST_SHAPES = 400
OTHER_SHAPES = "(other shapes)"
NONE = -1


def _numbering() -> dict[Any, int]:
    return defaultdict(count().__next__)


@dataclass(slots=True)
class Events:
    """Rows of whole numbers, laid end to end. Times are nanoseconds; text is numbered."""

    # thread, start, end, op's name, external id, input shapes
    ops: "array[int]" = field(default_factory=lambda: array("q"))
    # thread, middle, correlation, end
    launches: "array[int]" = field(default_factory=lambda: array("q"))
    # start, duration, configuration, correlation, external id, device
    work: "array[int]" = field(default_factory=lambda: array("q"))
    names: dict[str, int] = field(default_factory=_numbering)
    shapes: dict[str, int] = field(default_factory=_numbering)
    # whether it is a kernel, name, grid, block, registers, shared bytes
    configurations: dict[tuple[Any, ...], int] = field(default_factory=_numbering)
    devices: dict[str, int] = field(default_factory=_numbering)
    steps: dict[int, tuple[int, int]] = field(default_factory=dict)  # start and end, by number


def gather(stream: Iterable[Any]) -> Events:
    events = Events()
    threads = _numbering()
    for index, event in enumerate(stream):
        try:
            if event.get("ph") != "X":
                continue
            category = (event.get("cat") or "").lower()
            if category in _OPS:
                _add_op(events, event, threads[_thread(event)])
            elif category in _LAUNCHES:
                correlation = (event.get("args") or {}).get("correlation", NONE)
                start, duration = _times(event)
                # In whole microseconds, its start may be the very end of the op before it.
                middle = start + duration // 2
                thread = threads[_thread(event)]
                events.launches.extend((thread, middle, int(correlation), start + duration))
            elif category in _WORK:
                _add_work(events, event, category == "kernel")
            elif category == "user_annotation":
                _add_step(events, event)
        except KeyError as error:
            raise Flaw(f"the event has no {error}", f"key traceEvents[{index}]") from None
        except (AttributeError, TypeError, ValueError, OverflowError):
            cause = f"not an event with a name, a start and a duration: {quoted(event)}"
            raise Flaw(cause, f"key traceEvents[{index}]") from None
    return events


def _add_op(events: Events, event: dict[str, Any], thread: int) -> None:
    name = _name(event)
    if _ANNOTATION.match(name):
        _add_step(events, event)
        return
    start, duration = _times(event)
    details = event.get("args") or {}
    shapes = NONE
    if dims := details.get("Input Dims") or details.get("Input dims"):
        spelled = _spelled_shapes(dims, details.get("Input type"))
        is_kept = spelled in events.shapes or len(events.shapes) < _MOST_SHAPES
        shapes = events.shapes[spelled if is_kept else OTHER_SHAPES]
    link = _external_id(details)
    events.ops.extend((thread, start, start + duration, events.names[name], link, shapes))


def _spelled_shapes(dims: Any, types: Any) -> str:
    """As `[141, 512], [512, 512] bfloat16`. An argument that is no tensor has no sizes."""
    if not isinstance(dims, list):
        return shortened(str(dims), _LONGEST_SHAPES)
    typed = zip(dims, types if isinstance(types, list) else (), strict=False)
    kinds = ", ".join(dict.fromkeys([str(kind) for sizes, kind in typed if sizes and kind]))
    sizes = ", ".join([str(sizes) for sizes in dims if sizes]) or "(no tensors)"
    return f"{shortened(sizes, _LONGEST_SHAPES)} {kinds.replace('c10::', '').lower()[:80]}".strip()


def _add_step(events: Events, event: dict[str, Any]) -> None:
    if step := _STEP.match(str(event.get("name"))):
        start, duration = _times(event)
        array("q", (start, start + duration))  # refuses a time that is too large, as for an op
        events.steps.setdefault(int(step[1]), (start, start + duration))


def _add_work(events: Events, event: dict[str, Any], is_kernel: bool) -> None:
    details = event.get("args") or {}
    configuration = events.configurations[
        is_kernel,
        _name(event),
        _shape(details.get("grid")),
        _shape(details.get("block")),
        _size(details.get("registers per thread")),
        _size(details.get("shared memory")),
    ]
    correlation = int(details.get("correlation", NONE))
    device = events.devices[str(whole(details.get("device", "")))]
    events.work.extend((*_times(event), configuration, correlation, _external_id(details), device))


def _name(event: dict[str, Any]) -> str:
    name: str = event["name"].strip()
    return name or "(unnamed)"


def _thread(event: dict[str, Any]) -> tuple[str, str]:
    # One trace may spell a thread both as a number and as text.
    return str(event.get("pid")), str(event.get("tid"))


def _times(event: dict[str, Any]) -> tuple[int, int]:
    """Its start and duration. Traces are in microseconds, whatever `displayTimeUnit` says."""
    start, duration = event["ts"], event["dur"]
    # Whole microseconds since 1970 are too large for a float to hold in nanoseconds.
    start = start * 1000 if isinstance(start, int) else round(float(start) * 1000)
    # An event still open when the trace ended may have a negative duration.
    return start, max(round(float(duration) * 1000), 0)


def _external_id(details: dict[str, Any]) -> int:
    return int(details.get("External id") or details.get("external id") or NONE)


def _shape(sizes: list[int] | None) -> str | None:
    return "x".join(map(str, map(int, sizes))) if sizes else None


def _size(value: Any) -> int | None:
    return int(value) if value is not None and 0 <= int(value) < 2**31 else None
