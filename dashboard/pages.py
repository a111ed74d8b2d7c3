"""The pages, their addresses, and links between them. An address is kept for ever."""

from collections.abc import Callable
from enum import Enum

import streamlit as st
from streamlit.navigation.page import Page as StreamlitPage


class Page(Enum):
    OVERVIEW = "", "Overview"
    INCIDENT = "incident", "Incidents"
    HISTORY = "history", "History"
    STATS = "stats", "Op stats"
    PROFILES = "profiles", "Profiles"
    UNROLLING = "unrolling", "Unrolling"
    CUDNN = "cudnn", "cuDNN"
    COMPARE = "compare", "Compare"
    EXPERIMENTS = "experiments", "Experiments"
    RUNS = "runs", "Runs"

    def __init__(self, path: str, label: str) -> None:
        self.path = path
        self.label = label

    def drawn_by(self, draw: Callable[[], None]) -> StreamlitPage:
        return st.Page(draw, title=self.label, url_path=self.path or None, default=not self.path)


def link(page: Page, label: str, **parameters: str | None) -> None:
    """The label is read as Markdown, so it must be our own words."""
    st.page_link(
        st.session_state["pages"][page],
        label=label,
        icon=":material/chevron_right:",
        icon_position="right",
        query_params={name: value for name, value in parameters.items() if value},
    )


def open_page(page: Page, **parameters: str | None) -> None:
    given = {name: value for name, value in parameters.items() if value}
    st.switch_page(st.session_state["pages"][page], query_params=given)
