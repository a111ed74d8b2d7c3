"""Sets up and checks the variants of a `@benchmark`, whose inputs only the function knows."""

import inspect
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwatch.collector.api.function import FunctionOp
from opwatch.collector.api.op import Arrays, Call, Op, Tolerance
from opwatch.collector.devices.device import Device
from opwatch.collector.frameworks.adoption import Switches
from opwatch.collector.worker.mismatch import EXACT, default_tolerance, mismatch
from opwatch.collector.worker.outputs import (
    BrokenContract,
    OnHost,
    WrongAnswer,
    call_counting_memory,
    call_once,
    is_tensor,
    leaves,
    on_host,
    overwrite,
)
from opwatch.model.benchmark import DEFAULT_VARIANT

Answer = Sequence[OnHost]

_AS_TF32 = np.zeros(0, np.float16)  # it has the same significand


def seed_of(case: Op) -> int:
    """By the op's name alone, so that a new axis leaves the data as it was."""
    return zlib.crc32(case.op_name.encode())


def seed_checked_call(case: Op, device: Device) -> None:
    """So that each checked call draws the same numbers, but not those of the set-up."""
    device.frameworks.seed(seed_of(case) ^ 1)


def first_value(made: Any, stack: ExitStack) -> Any:
    """What a set-up returned, or what it yielded. It is then resumed as the stack closes."""
    if not inspect.isgenerator(made):
        return made
    value = next(made, None)
    # Resumed rather than thrown into, so that a teardown needs no `finally`.
    stack.callback(next, made, None)
    return value


def as_call(made: object) -> Call:
    if isinstance(made, Call):
        return made
    if not callable(made):
        raise BrokenContract(
            f"a variant returns the callable to time, but this gave {type(made).__name__}"
        )
    return Call(made)


@dataclass(frozen=True, slots=True)
class _Reference:
    answer: Answer
    name: str
    repeats: bool  # every call gives it, and not only the first


@dataclass(frozen=True, slots=True)
class Examined:
    call: Call
    first_call_s: float
    peak_bytes: int | None
    outputs: Arrays  # of its last call
    is_checked: bool  # against a reference
    repeats: bool


@dataclass(slots=True)
class _SetUp:
    """One run of the function. It is torn down when the last of its variants ends."""

    calls: Mapping[str, Call]
    seconds: float
    switches: Switches
    teardown: ExitStack
    users: int = 0
    has_run_first: bool = False
    reference: _Reference | None = None


class FunctionCase:
    """A case's variants share one set-up, as the function reads, for as long as that is safe."""

    def __init__(self, case: FunctionOp, device: Device) -> None:
        self._case = case
        self._device = device
        self._shared: _SetUp | None = None
        # A freed output could come back as a later variant's uninitialised buffer, and pass.
        self._kept: list[Arrays] = []

    def drop_outputs(self) -> None:
        """Call it before any timing: while they live, `torch.compile` replays no CUDA graph."""
        self._kept.clear()

    def variants(self) -> tuple[str, ...]:
        with self._using() as set_up:
            return tuple(set_up.calls)

    @contextmanager
    def set_up(self, variant: str) -> Iterator[Call]:
        with self._using() as set_up:
            yield self._call_of(set_up, variant)

    def verify(self, variant: str, stack: ExitStack) -> Examined:
        set_up = stack.enter_context(self._using())
        call = self._call_of(set_up, variant)
        first = next(iter(set_up.calls))
        if variant != first and not (set_up.has_run_first or call.reference):
            with suppress(Exception):  # that is the first variant's own result
                self._examine(set_up, first, None)
        reference = None if variant == first else set_up.reference
        try:
            if reference and not reference.repeats:
                # The first variant changes its state with each call, so this one starts afresh.
                self._shared = None
                set_up = stack.enter_context(self._using())
                set_up.has_run_first, set_up.reference = True, reference
            return self._examine(set_up, variant, reference)
        except WrongAnswer:
            self._shared = None  # it may have changed the inputs of those after it
            raise

    @contextmanager
    def _using(self) -> Iterator[_SetUp]:
        if not (self._shared and self._shared.users):
            self._shared = self._run_function()
        set_up = self._shared
        self._device.frameworks.enter(set_up.switches)
        set_up.users += 1
        try:
            yield set_up
        finally:
            set_up.users -= 1
            if not set_up.users:
                set_up.teardown.close()

    def _run_function(self) -> _SetUp:
        device, case = self._device, self._case
        device.frameworks.enter({})
        device.frameworks.seed(seed_of(case))
        with ExitStack() as stack, device.poisoning():
            start = time.perf_counter()
            made = first_value(type(case).function(device, **case.axes), stack)
            device.synchronize()
            seconds = time.perf_counter() - start
            named = made if isinstance(made, Mapping) else {DEFAULT_VARIANT: made}
            if not named or not all(str(name).strip() for name in named):
                raise BrokenContract("a dict of variants needs at least one, and a name for each")
            calls = {str(name): as_call(each) for name, each in named.items()}
            return _SetUp(calls, seconds, device.frameworks.switches(), stack.pop_all())

    def _call_of(self, set_up: _SetUp, variant: str) -> Call:
        if variant not in set_up.calls:
            raise BrokenContract(
                f"the set-up gave the variants {', '.join(set_up.calls)}, and not {variant}"
            )
        return set_up.calls[variant]

    def _examine(self, set_up: _SetUp, variant: str, reference: _Reference | None) -> Examined:
        """Make two calls, and a third if they leave it open whether the call does any work."""
        device, call = self._device, set_up.calls[variant]
        is_first = variant == next(iter(set_up.calls))
        set_up.has_run_first |= is_first
        device.frameworks.enter(set_up.switches)
        if call.reference:
            seed_checked_call(self._case, device)
            answer = self._read(self._leaves(call.reference()))
            if not answer:
                raise BrokenContract("reference() returned nothing")
            reference = _Reference(answer, "the reference", repeats=True)
            set_up.reference = reference if is_first else set_up.reference
        seed_checked_call(self._case, device)
        with device.poisoning():
            start = time.perf_counter()
            earlier = self._leaves(call_once(call, device))
            device.frameworks.wait(earlier)
            first_call_s = set_up.seconds + time.perf_counter() - start
        first = self._read(earlier)
        if reference:
            self._require(first, reference, call, "")
        if not (call.allow_non_finite or call.reference):
            _require_finite(first)
        seed_checked_call(self._case, device)
        device.frameworks.enter(set_up.switches)
        with device.poisoning():
            returned, peak_bytes = call_counting_memory(call, device, earlier)
        outputs = self._leaves(returned)
        has_tensors = any(is_tensor(output, device) for output in outputs)
        if not has_tensors and any(each.has_own_stream for each in device.frameworks):
            peak_bytes = None  # nothing shows whether that framework's allocator was at work
        later = self._read(outputs)
        if self._are_the_same(earlier, outputs) and not _differ(later, first):
            later = self._call_over_spoiled(call, outputs, first)
        if reference and reference.repeats:
            self._require(later, reference, call, "on a later call, ")
        repeats = not self._problem(later, first, call)
        if is_first and not reference:
            set_up.reference = _Reference(first, variant, repeats)
        self._kept += [earlier, outputs]
        is_checked = bool(reference and first)
        return Examined(call, first_call_s, peak_bytes, outputs, is_checked, repeats)

    def _are_the_same(self, earlier: Arrays, outputs: Arrays) -> bool:
        if not outputs or len(earlier) != len(outputs):
            return False
        pairs = zip(earlier, outputs, strict=True)
        return all(one is other and is_tensor(one, self._device) for one, other in pairs)

    def _call_over_spoiled(self, call: Call, outputs: Arrays, answer: Answer) -> Answer:
        """The call gave the same buffers twice. It has to write to them, if only in place."""
        device = self._device
        if not any(each.values.size for each in answer):
            return answer
        for output, right in zip(outputs, answer, strict=True):
            overwrite(output, _spoiled(right.values), device)
        spoiled = self._read(outputs)
        seed_checked_call(self._case, device)
        later = self._read(self._leaves(call_once(call, device)))
        for output, right in zip(outputs, answer, strict=True):
            overwrite(output, right.values, device)
        if not _differ(later, spoiled):
            raise WrongAnswer(
                "the call only hands back what was made before it:"
                " do the work inside the callable, and not in the set-up"
            )
        return later

    def _require(self, answer: Answer, reference: _Reference, call: Call, when: str) -> None:
        if problem := self._problem(answer, reference.answer, call):
            hint = "; one that works in place needs Call(reset=...)" if when else ""
            problem = problem.replace("the reference", reference.name)
            raise WrongAnswer(f"{when}{problem}{hint}")

    def _problem(self, answer: Answer, reference: Answer, call: Call) -> str | None:
        if len(answer) != len(reference):
            return f"the call gave {len(answer)} outputs, and the reference {len(reference)}"
        for index, (got, wanted) in enumerate(zip(answer, reference, strict=True), 1):
            tolerance = call.tolerance or self.tolerance(got, wanted)
            if problem := mismatch(np, got.values, wanted.values, tolerance):
                return f"output {index}: {problem}" if len(answer) > 1 else problem
        return None

    def tolerance(self, output: OnHost, reference: OnHost) -> Tolerance:
        own = default_tolerance(output, reference, ())
        # On a GPU, cuDNN, Triton and JAX all multiply float32 as TF32 unless told otherwise.
        if self._device.asynchronous and str(output.dtype).endswith("float32"):
            return max(own, default_tolerance(_AS_TF32, reference, ()), key=lambda each: each.rtol)
        return own

    def _leaves(self, returned: object) -> Arrays:
        return tuple(leaves(returned, self._device))

    def _read(self, outputs: Arrays) -> Answer:
        return [on_host(output, self._device, copy=True) for output in outputs]


def _differ(answer: Answer, other: Answer) -> bool:
    if len(answer) != len(other):
        return True
    pairs = zip(answer, other, strict=True)
    return any(mismatch(np, one.values, two.values, EXACT) for one, two in pairs)


def _spoiled(values: Any) -> Any:
    """Large, out of order and not all finite, so that an op in place changes them as well."""
    if values.dtype.kind not in "fc":
        return np.invert(values)
    pattern = np.array([-3e4, np.nan, 3e4, 0.375, -1.75, 12.0, -0.625], values.dtype)
    return np.resize(pattern, values.shape)


def _require_finite(answer: Answer) -> None:
    for index, output in enumerate(answer, 1):
        values = output.values
        if values.dtype.kind in "fc" and (count := np.count_nonzero(~np.isfinite(values))):
            which = f"output {index}: " if len(answer) > 1 else ""
            raise WrongAnswer(
                f"{which}{count:,} of {values.size:,} entries are NaN or infinite;"
                " if that is meant, return Call(run, allow_non_finite=True)"
            )
