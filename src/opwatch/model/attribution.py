"""What experiments showed of an incident's cause. Stored as JSON: add fields with a default."""

from dataclasses import dataclass
from enum import StrEnum

from opwatch.model.comparison import Difference, Verdict
from opwatch.model.metric import CALL_TIMES
from opwatch.model.units import format_change


class Role(StrEnum):
    """The roles stand in the order that they are told."""

    CAUSED = "caused"
    NOT_CAUSED = "not_caused"
    UNKNOWN = "unknown"  # it could not be tried, or the experiment settled nothing


@dataclass(frozen=True, slots=True)
class Attribution:
    fields: tuple[str, ...]  # of the incident's changes that were tried
    role: Role
    subject: str  # "3fa9c1d (its subject)" or "NumPy 2.3.0"
    difference: Difference | None = None  # of the benchmark that moved most
    benchmarks: tuple[str, ...] = ()  # the ids of those that it speaks of
    note: str | None = None
    experiment: str | None = None  # its id
    finished: bool = True  # if not, the time ran out

    def __str__(self) -> str:
        if self.role is Role.CAUSED and self.difference:
            return f"Caused by {self.subject}: {size_phrase(self.difference)}"
        if self.role is Role.NOT_CAUSED:
            return f"Not caused by {self.subject}"
        return f"Not settled for {self.subject}"


def size_phrase(difference: Difference) -> str:
    """Spell a change with its interval, as in `+41% [38, 44]`."""
    change, low, high = difference.change, difference.low, difference.high
    if difference.verdict is Verdict.BROKEN:
        return "broken"
    size = "up from zero" if change is None else format_change(change)
    if change is not None and low is not None and high is not None:
        places = int("." in size)
        size += f" [{100 * low:z.{places}f}, {100 * high:z.{places}f}]"
    metric = difference.metric
    return f"{size} in {metric.label()}" if metric and metric != CALL_TIMES[0] else size
