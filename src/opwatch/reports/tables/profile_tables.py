"""A diff of two profiles, and a step's breakdown, as tables. Figures are for one step."""

from collections.abc import Sequence

import pandas as pd

from opwatch.model.profile import Profile
from opwatch.model.profile_diff import Move, ProfileDiff
from opwatch.model.profile_words import gpu_name
from opwatch.model.units import format_time

DIFF_COLUMNS = (
    *("op", "calls_before", "calls_after", "total_before_us", "total_after_us", "change_us"),
    *("share_pct", "why"),
)
# The parts of a step, by their names in a `Breakdown`, with their labels.
PARTS = {
    "compute": "compute",
    "communication": "exposed communication",
    "copies": "copies",
    "idle": "idle",
    "edges": "idle at the edges",
}
_TIMES = ("step", *PARTS, "waiting", "hidden")
BREAKDOWN_COLUMNS = ("rank", "device", *(f"{name}_us" for name in _TIMES), "straggler")


def moves_table(moves: Sequence[Move], diff: ProfileDiff) -> pd.DataFrame:
    """Ops, or the kernels or shapes of one. A share is of the change in the whole profile."""
    whole_s = diff.change_s
    rows = [
        (
            *(move.name, move.calls_before, move.calls_after, move.before_s * 1e6),
            *(move.after_s * 1e6, change_us := round(move.change_s * 1e6, 9) + 0.0),
            *(change_us / whole_s / 1e4 + 0.0 if whole_s else None, move.why.value),
        )
        for move in moves
    ]
    return pd.DataFrame(rows, columns=DIFF_COLUMNS).astype(dict.fromkeys(DIFF_COLUMNS[1:-1], float))


def parts_table(
    diff: ProfileDiff, part: str, found: Sequence[tuple[Move, Move]] | None = None
) -> pd.DataFrame:
    """A row for each `kernel` or each set of `shapes`, with its op: of all ops, or those given."""
    if found is None:
        every = (
            (op, own) for op in diff.ops for own in (op.kernels if part == "kernel" else op.shapes)
        )
        found = sorted(every, key=lambda pair: -abs(pair[1].change_s))
    table = moves_table([own for _, own in found], diff).rename(columns={"op": part})
    table.insert(0, "op", pd.Series([op.name for op, _ in found], dtype=object))
    return table


def breakdown_table(profile: Profile) -> pd.DataFrame:
    straggler = profile.straggler
    rows = [
        (
            *(gpu.rank, gpu.device, *(getattr(gpu, f"{name}_s") * 1e6 for name in _TIMES)),
            straggler is not None and gpu.rank == straggler.rank,
        )
        for gpu in profile.breakdowns
    ]
    return pd.DataFrame(rows, columns=BREAKDOWN_COLUMNS).astype({"rank": "Int64"})


def breakdown_for_people(profile: Profile) -> pd.DataFrame:
    def cell(time_s: float, step_s: float) -> str:
        return f"{format_time(time_s)} ({time_s / step_s:.1%})" if time_s else ""

    return pd.DataFrame(
        {
            "where": gpu_name(gpu, profile),
            "step" if profile.steps else "span": format_time(gpu.step_s),
        }
        | {label: cell(getattr(gpu, f"{name}_s"), gpu.step_s) for name, label in PARTS.items()}
        for gpu in profile.breakdowns
    )
