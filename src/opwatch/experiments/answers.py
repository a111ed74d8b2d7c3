"""Whether two sides give the same answer."""

from dataclasses import astuple

import numpy as np

from opwatch.collector.api.op import Tolerance
from opwatch.collector.worker.mismatch import mismatch
from opwatch.collector.worker.protocol import Answer


def disagreement(before: Answer, after: Answer) -> str | None:
    """Say how the second answer differs from the first, or return None if it does not."""
    if len(before.outputs) != len(after.outputs):
        return f"it gives {len(after.outputs)} outputs, not {len(before.outputs)}"
    pairs = zip(before.outputs, after.outputs, strict=True)
    for number, ((wanted, tolerance), (got, _)) in enumerate(pairs, start=1):
        if tolerance is None:
            continue
        # Each may be off by the tolerance, in opposite ways. It is the first side's, so that a
        # change cannot pass by widening its own.
        doubled = Tolerance(*(2 * term for term in astuple(tolerance)))
        if problem := mismatch(np, np.asarray(got), np.asarray(wanted), doubled):
            which = f"output {number}: " if len(before.outputs) > 1 else ""
            return which + problem.replace("the reference", "the other side's")
    return None
