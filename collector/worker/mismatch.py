"""Whether an output matches its reference. It runs on the device that holds the output."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from opwatch.collector.api.op import Tolerance
from opwatch.collector.worker.protocol import Deviation

EXACT = Tolerance()
# By the bits of a significand. The narrow formats allow a few roundings, and float8 just one.
_BY_BITS = {
    2: Tolerance(rtol=0.26, of_largest=0.06),
    3: Tolerance(rtol=0.13, of_largest=0.03),
    7: Tolerance(rtol=3.2e-2, of_largest=8e-3),
    10: Tolerance(rtol=4e-3, of_largest=1e-3),
    23: Tolerance(rtol=1e-4, of_largest=1e-5),
    52: Tolerance(rtol=1e-9, of_largest=1e-11),
}
_BITS = {
    "bfloat16": 7,
    **dict.fromkeys(("float16", "complex32"), 10),
    **dict.fromkeys(("float32", "complex64"), 23),
}
_MOST_BITS, _FEWEST_BITS = max(_BY_BITS), min(_BY_BITS)
# Temporaries should stay in a CPU's cache, while a GPU wants few launches.
_HOST_CHUNK, _DEVICE_CHUNK = 2**16, 2**25
_TINY = 1e-200  # in place of a limit of zero, so that the larger of two errors is still the worse


def default_tolerance(output: Any, reference: Any, inputs: Iterable[Any]) -> Tolerance:
    """By the coarser of the output's and the reference's dtypes; exact for integers.

    An output coarser than every input earns nothing by it, or dropping precision would pass.
    """
    if not _bits(reference):
        return EXACT
    floor = min(filter(None, map(_bits, inputs)), default=0)
    return _BY_BITS[min(_bits(reference), max(_bits(output) or _MOST_BITS, floor))]


def _bits(array: Any) -> int:
    """The bits of a float's significand, in any framework's dtype. Other dtypes have 0."""
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    if narrow := re.match(r"float\d_e\dm(\d)", name):
        return max(_FEWEST_BITS, min(int(narrow[1]), 3))
    return _BITS.get(name, _MOST_BITS if name.startswith(("float", "complex")) else 0)


def mismatch(xp: Any, output: Any, reference: Any, tolerance: Tolerance) -> str | None:
    """What is wrong with `output`, or None. Both are arrays of `xp`.

    An entry passes by being equal, by being NaN where the reference is, or on `error <= limit`.
    Never on `not error > limit`, which a NaN would meet.
    """
    if output.shape != reference.shape:
        return f"shape is {output.shape}, not {reference.shape}"
    got, wanted = output.reshape(-1), reference.reshape(-1)
    step = _HOST_CHUNK if xp is np else _DEVICE_CHUNK
    chunks = [slice(start, start + step) for start in range(0, got.size, step)]
    slack: float | None = None
    count, first = 0, 0
    with np.errstate(all="ignore"):
        for chunk in chunks:
            good = _equal(xp, got[chunk], wanted[chunk])
            if not good.all() and tolerance != EXACT:
                if slack is None:
                    slack = tolerance.atol
                    if tolerance.of_largest:
                        slack += tolerance.of_largest * max(_largest(xp, wanted[c]) for c in chunks)
                good |= _close(xp, got[chunk], wanted[chunk], tolerance.rtol, slack)
            if not good.all():
                first = first if count else chunk.start + int(good.argmin())
                count += good.size - int(xp.count_nonzero(good))
    if not count:
        return None
    index = ", ".join(str(int(i)) for i in np.unravel_index(first, output.shape))
    return (
        f"{count:,} of {got.size:,} entries differ from the reference;"
        f" [{index}] is {_spell(got[first])}, not {_spell(wanted[first])}"
    )


def deviation(output: Any, reference: Any, tolerance: Tolerance) -> Deviation:
    """Find the worst entry of a NumPy array that has the reference's shape, and is not empty."""
    got, wanted = output.reshape(-1), reference.reshape(-1)
    chunks = [slice(start, start + _HOST_CHUNK) for start in range(0, got.size, _HOST_CHUNK)]
    wide = np.result_type(got.dtype, wanted.dtype, np.float64)
    largest = max(_largest(np, wanted[chunk].astype(wide)) for chunk in chunks)
    of_largest = bool(tolerance.of_largest or not tolerance.rtol)
    terms = (f"{name}={value:.2g}" for name, value in asdict(tolerance).items() if value)
    spelled = ",".join(terms) or "exact"

    def worst_of(chunk: slice) -> Deviation:
        ours, theirs = got[chunk].astype(wide), wanted[chunk].astype(wide)
        errors = np.where(_equal(np, ours, theirs), 0, np.abs(ours - theirs))
        errors[np.isnan(errors)] = np.inf
        sizes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        limits = tolerance.atol + tolerance.of_largest * largest + tolerance.rtol * sizes
        at = (errors / np.maximum(limits, _TINY)).argmax()
        scale = (largest if of_largest else sizes[at]) or 1.0
        return Deviation(float(errors[at] / scale), float(limits[at] / scale), spelled)

    with np.errstate(all="ignore"):
        return max(map(worst_of, chunks), key=lambda each: (each.share, each.error))


def _equal(xp: Any, got: Any, wanted: Any) -> Any:
    got, wanted = _widened(got), _widened(wanted)
    good = got == wanted
    if got.dtype.kind in "fc" and wanted.dtype.kind in "fc" and not good.all():
        good |= xp.isnan(got) & xp.isnan(wanted)
    return good


def _close(xp: Any, got: Any, wanted: Any, rtol: float, slack: float) -> Any:
    wide = np.result_type(got.dtype, wanted.dtype, np.float32)
    got, wanted = got.astype(wide, copy=False), wanted.astype(wide, copy=False)
    # An infinite reference would make the limit infinite too.
    return (xp.abs(got - wanted) <= slack + rtol * xp.abs(wanted)) & xp.isfinite(wanted)


def _largest(xp: Any, values: Any) -> float:
    sizes = xp.abs(_widened(values))
    return float(xp.where(xp.isfinite(sizes), sizes, 0).max())


def _widened(values: Any) -> Any:
    # NumPy emulates float16 arithmetic entry by entry, so one conversion is quicker.
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _spell(entry: Any) -> str:
    value = entry.item()
    return str(value) if isinstance(value, int) else f"{value:.7g}"
