"""Sets a variant up and checks its answer, so that only right answers are ever timed."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch.collector.api.op import Arrays, Call, Skip, Tolerance, as_tuple
from opwatch.collector.api.variants import Job
from opwatch.collector.devices.device import Device
from opwatch.collector.frameworks.adoption import Switches
from opwatch.collector.worker.case_data import CaseData
from opwatch.collector.worker.functions import Examined, as_call, first_value, seed_checked_call
from opwatch.collector.worker.mismatch import default_tolerance, mismatch
from opwatch.collector.worker.outputs import (
    BrokenContract,
    OnHost,
    Waited,
    WrongAnswer,
    call_counting_memory,
    call_once,
    leaves,
    on_host,
    overwrite,
    reset,
)
from opwatch.model.result import Result, Status

_LONGEST_REASON = 1000
_ESCAPE_PROBES = 3  # one late wait may be a descheduled host

Observer = Callable[[Any, Any, Tolerance], object]
"""It is shown each output, with its reference on the host and its tolerance."""


@dataclass(frozen=True, slots=True)
class Verified:
    call: Call
    first_call_s: float  # with the set-up, where kernels are compiled and plans are built
    peak_bytes: int | None  # of the second call, since the first may fill caches for later ones
    is_checked: bool  # False where there was no reference
    is_on_stream: bool  # False where events on our stream cannot time it
    enter: Callable[[], None]  # before each turn: the frameworks' settings, as its set-up left them
    # One more call's outputs, each with its tolerance, or None if it differs from call to call.
    answer: Callable[[], tuple[tuple[NDArray[Any], Tolerance | None], ...]]


@contextmanager
def set_up(job: Job, data: CaseData) -> Iterator[Call]:
    """Run a variant's set-up and, on leaving, its teardown."""
    with ExitStack() as stack:
        if data.function:
            yield stack.enter_context(data.function.set_up(job.benchmark.variant))
            return
        inputs = data.host_inputs if job.host_inputs else data.inputs
        made = job.method(job.case, data.device, inputs, **job.knobs)
        yield as_call(first_value(made, stack))


def verify(job: Job, data: CaseData, stack: ExitStack, observe: Observer | None = None) -> Verified:
    """Set a variant up on `stack`, check its answer, and find out how it can be timed."""
    device = data.device
    if data.function:
        examined = data.function.verify(job.benchmark.variant, stack)
    else:
        examined = _examine(job, data, stack, observe)
    call = examined.call
    if device.frameworks.on_own_stream(examined.outputs):
        call = replace(call, run=Waited(call.run, device))
    escapes = device.asynchronous and (
        isinstance(call.run, Waited) or all(_outlasts(call, device) for _ in range(_ESCAPE_PROBES))
    )
    return Verified(
        call,
        examined.first_call_s,
        examined.peak_bytes,
        examined.is_checked,
        is_on_stream=not escapes,
        enter=partial(_enter, data, device.frameworks.switches()),
        answer=partial(_answer, call, data, examined.repeats),
    )


def _enter(data: CaseData, switches: Switches) -> None:
    if data.function:
        data.function.drop_outputs()
    data.device.frameworks.enter(switches)


def _outlasts(call: Call, device: Device) -> bool:
    reset(call)
    return device.outlasts_stream(call.run)


def _answer(
    call: Call, data: CaseData, repeats: bool
) -> tuple[tuple[NDArray[Any], Tolerance | None], ...]:
    device = data.device
    seed_checked_call(data.case, device)
    outputs = [on_host(each, device, copy=True) for each in leaves(call_once(call, device), device)]

    def tolerance(output: OnHost) -> Tolerance:
        if data.function:
            return call.tolerance or data.function.tolerance(output, output)
        return _tolerance(output, output, call, data)

    return tuple((each.values, tolerance(each) if repeats else None) for each in outputs)


def _examine(job: Job, data: CaseData, stack: ExitStack, observe: Observer | None) -> Examined:
    """Check two calls of an op's variant against its reference.

    Fresh buffers are poisoned, so that what another variant left in memory cannot pass. Then the
    outputs are spoiled before a second call, which catches work done in the set-up alone, and a
    call that is right only once. That call is not timed, so its memory is counted.
    """
    device = data.device
    device.frameworks.enter({})
    if not job.host_inputs:
        _ = data.inputs  # uploaded before the clock starts
    try:
        with device.poisoning():
            start = time.perf_counter()
            call = stack.enter_context(set_up(job, data))
            outputs = _listed(call_once(call, device))
            device.frameworks.wait(outputs)
            first_call_s = time.perf_counter() - start
        _check(outputs, call, data, "", observe)
        # What cannot be spoiled is kept, to see whether the very same comes back.
        kept = tuple(output for output in outputs if not _spoil(output, data))
        del outputs
        with device.poisoning():
            returned, peak_bytes = call_counting_memory(call, device, kept)
        outputs = _listed(returned)
        if any(output is earlier for output in outputs for earlier in kept):
            raise WrongAnswer("on the second call, it handed back the array of the first")
        _check(outputs, call, data, "on the second call, ", observe)
    except WrongAnswer:
        _require_unchanged(data)
        raise
    _require_unchanged(data)
    return Examined(call, first_call_s, peak_bytes, outputs, is_checked=True, repeats=True)


def _listed(outputs: object) -> Arrays:
    return () if outputs is None else as_tuple(outputs)


def _require_unchanged(data: CaseData) -> None:
    if data.restore_inputs():
        raise BrokenContract(
            "it changed its inputs, which all variants share:"
            " work on a copy, and refill that in Call(reset=...)"
        )


def _check(
    outputs: Arrays, call: Call, data: CaseData, when: str, observe: Observer | None
) -> None:
    if len(outputs) != len(data.reference):
        hint = "" if outputs else ": return them, or name them in Call(run, outputs=...)"
        raise WrongAnswer(
            f"{when}the call gave {len(outputs)} outputs,"
            f" and the reference {len(data.reference)}{hint}"
        )
    problems = []
    for index, (output, wanted) in enumerate(zip(outputs, data.reference, strict=True)):
        if data.device.xp is not np and isinstance(output, data.device.xp.ndarray):
            xp, reference = data.device.xp, data.device_reference[index]
            tolerance = _tolerance(output, wanted, call, data)
        else:
            got = on_host(output, data.device)
            xp, reference, output = np, wanted.values, got.values
            tolerance = _tolerance(got, wanted, call, data)
        if observe:
            observe(output, wanted.values, tolerance)
        if problem := mismatch(xp, output, reference, tolerance):
            which = f"output {index + 1}: " if len(outputs) > 1 else ""
            problems.append(f"{when}{which}{problem}")
    if problems:
        raise WrongAnswer(problems[0])


def _tolerance(output: Any, reference: Any, call: Call, data: CaseData) -> Tolerance:
    return (
        call.tolerance
        or data.case.tolerance()
        or default_tolerance(output, reference, data.host_inputs)
    )


def _spoil(output: Any, data: CaseData) -> bool:
    """Make every entry of a right output wrong, unless it is a view of an input.

    It returns False for the tensor of a framework that lets nothing be written, as JAX does.
    """
    device, shared = data.device, vars(data).get("inputs", ())
    if framework := device.frameworks.owner(output):
        if any(framework.owns(x) and framework.shares_memory(output, x) for x in shared):
            return True
        values = on_host(output, device).values
        spoiled = np.full_like(values, np.nan) if values.dtype.kind in "fc" else np.invert(values)
        return overwrite(output, spoiled, device)
    if not device.is_array(output):
        return True
    xp = np if isinstance(output, np.ndarray) else device.xp
    if xp is np and not output.flags.writeable:
        return True
    if any(xp.may_share_memory(output, x) for x in shared if isinstance(x, xp.ndarray)):
        return True
    if output.dtype.kind in "biu":
        xp.invert(output, out=output)
    else:
        output[...] = np.nan
    device.synchronize()
    return True


def describe(error: BaseException) -> str:
    """An exception as one line, fit to be a result's reason."""
    # A file name that is not UTF-8 leaves surrogates in the text, which no database takes.
    text = " ".join(str(error).replace("\0", " ").split()).encode(errors="replace").decode()
    if not (text and isinstance(error, Skip | WrongAnswer | BrokenContract)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text[:_LONGEST_REASON]


def not_ok(job: Job, error: BaseException) -> Result:
    status = Status.FAILED
    if isinstance(error, Skip):
        status = Status.SKIPPED
    elif isinstance(error, WrongAnswer):
        status = Status.WRONG
    return Result(job.benchmark, status, describe(error))
