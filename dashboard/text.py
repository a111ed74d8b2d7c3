"""Words on a page.

Streamlit reads its own text elements as Markdown, which mangles `a*b*c` and fetches images. So
whatever may hold a user's text is written here, as HTML that escapes by default.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from opwatch.dashboard.terms import TERMS
from opwatch.reports.literal import Html as Html
from opwatch.reports.literal import join as join
from opwatch.reports.literal import tag as tag

Tone = Literal["bad", "warn", "good", "info", "plain"]


def dotted(*parts: str) -> Html:
    return join(parts, " · ")


def lines(sentences: Iterable[str]) -> Html:
    return join(tag("p", sentence) for sentence in sentences)


def term(label: str, name: str = "") -> Html:
    """Show a term, with its definition as a tooltip if it has one."""
    meaning = TERMS.get(name or label.lower())
    return tag("abbr", label, tip=meaning) if meaning else join([label])


def pill(label: str, tone: Tone = "plain") -> Html:
    return tag("span", label, style=f"pill {tone}", tip=TERMS.get(label.lower(), ""))


def muted(*parts: str) -> Html:
    return tag("p", *parts, style="muted") if any(parts) else Html()


def write(*parts: str) -> None:
    st.html(tag("div", *parts))


def title(words: str, below: str = "") -> None:
    write(tag("h1", words, style="long" if len(words) > 60 else ""), muted(below))


@dataclass(frozen=True, slots=True)
class TitleRow:
    """This holds room for a title that says what its controls chose, and so is written later."""

    words: DeltaGenerator
    controls: DeltaGenerator


def title_row() -> TitleRow:
    row = st.container(horizontal=True, vertical_alignment="bottom")
    return TitleRow(
        row.container(),
        row.container(horizontal=True, vertical_alignment="bottom", width="content"),
    )


def heading(words: str, below: str = "") -> DeltaGenerator:
    """Controls that are put in the returned row stand to the right of it."""
    row = st.container(horizontal=True, vertical_alignment="bottom")
    row.html(tag("div", tag("h2", words), muted(below)))
    return row


def notice(lead: str, words: str = "", tone: Tone = "info") -> None:
    st.html(tag("div", tag("b", lead), " ", words, style=f"notice {tone}"))


def nothing_here(lead: str, why: str, *commands: str) -> None:
    """Say why there is no data, and what to run."""
    with st.container(border=True):
        write(tag("p", tag("b", lead), style="story"), muted(why))
        for line in commands:
            command(line)


def command(line: str) -> None:
    """A click selects all of it. `st.code` would load a highlighter of 1.5 MB to show it."""
    st.html(tag("pre", line, style="command", tip="Click to select it"))


def facts(rows: Mapping[str, str]) -> None:
    """Names beside their values, leaving out the empty."""
    pairs = [
        join([tag("dt", term(name)), tag("dd", value)]) for name, value in rows.items() if value
    ]
    st.html(tag("dl", *pairs, style="facts"))


@dataclass(frozen=True, slots=True)
class Tile:
    label: str
    value: str
    below: str = ""
    tone: Tone | None = None


def tiles(*shown: Tile) -> None:
    """The few figures that answer a page's question. One with no value is left out."""
    drawn = (
        tag(
            "div",
            muted(term(tile.label)),
            tag("b", tile.value),
            tag("p", tile.below, style="muted", tip=tile.below),
            style=f"tile {tile.tone or ''}",
        )
        for tile in shown
        if tile.value
    )
    st.html(tag("div", *drawn, style="tiles"))
