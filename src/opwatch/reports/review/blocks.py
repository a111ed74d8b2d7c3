"""What a review is made of. Every string is plain text, which each format escapes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

MOST_ROWS = 200

Tone = Literal["bad", "warn", "good", "plain"]


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    aside: bool = False  # it explains, and is no finding


@dataclass(frozen=True, slots=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True, slots=True)
class Table:
    rows: Sequence[Sequence[str]]  # the header first


@dataclass(frozen=True, slots=True)
class Link:
    words: str
    url: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    points: Sequence[tuple[datetime, float]]  # oldest first; at least two
    unit: str | None  # a base unit, or None for a change as a fraction
    period_start: datetime
    marks: Sequence[tuple[datetime, str]] = ()


@dataclass(frozen=True, slots=True)
class Section:
    """A heading and what stands under it. One with a tone is about one incident."""

    heading: str
    blocks: Sequence["Block"]
    tone: Tone | None = None


Block = Paragraph | Bullets | Table | Link | Chart | Section


def bounded_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], command: str
) -> Iterator[Block]:
    """A table that can be mailed, without its empty columns. `command` would list the rest."""
    shown = rows[:MOST_ROWS]
    used = [at for at in range(len(header)) if any(row[at] for row in shown)]
    if shown:
        yield Table([[row[at] for at in used] for row in (header, *shown)])
    if more := len(rows) - len(shown):
        yield Paragraph(f"And {more:,} more: {command}", aside=True)
