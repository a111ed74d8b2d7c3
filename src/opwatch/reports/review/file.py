"""A review as one file, which loads nothing and runs nothing."""

from collections.abc import Iterator

from opwatch.history.history import History
from opwatch.model.review import Review
from opwatch.reports.literal import (
    Html,
    markdown_bullets,
    markdown_link,
    markdown_table,
    markdown_text,
    tag,
)
from opwatch.reports.review import charts
from opwatch.reports.review.blocks import Block, Bullets, Chart, Link, Paragraph, Section, Table
from opwatch.reports.review.outline import outline

_HEAD = Html("""<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2430; background: #fff; margin: 0; }
body > section { max-width: 860px; margin: 0 auto; padding: 24px 20px 48px; }
h1 { font-size: 26px; line-height: 1.25; margin: 12px 0 4px; }
h2 { font-size: 20px; margin: 36px 0 8px; padding-bottom: 4px; border-bottom: 1px solid #dde2e9; }
h3 { font-size: 16px; margin: 12px 0 4px; }
h1, h3, p, li, td, figcaption { overflow-wrap: anywhere; }
p, ul, figure { margin: 8px 0; }
ul { padding-left: 20px; }
a { color: #2b68c4; }
.aside, th, figcaption { color: #566070; font-size: 13px; }
.card { border: 1px solid #dde2e9; border-left: 4px solid #8b94a3; border-radius: 6px;
  margin: 14px 0; padding: 0 16px 8px; break-inside: avoid; }
.bad { border-left-color: #dc5058; }
.warn { border-left-color: #d9922e; }
.good { border-left-color: #2c9f6f; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; margin: 8px 0; font-size: 13.5px; }
th, td { text-align: left; vertical-align: top; padding: 5px 12px 5px 0;
  border-bottom: 1px solid #eceff3; }
th, .short { white-space: nowrap; }
td { min-width: 3em; }
svg { width: 100%; max-width: 760px; display: block; }
svg text { font-size: 11.5px; fill: #566070; }
svg .end { text-anchor: end; }
svg .middle { text-anchor: middle; }
svg .period { fill: #eef3fb; }
svg .grid { stroke: #dde2e9; }
svg .mark { stroke: #566070; stroke-dasharray: 3 3; }
svg polyline { fill: none; stroke: #3f7fd9; stroke-width: 1.6; }
svg circle { fill: #3f7fd9; }
</style>
""")
_LONGEST_UNBROKEN = 22


def review_file(history: History, review: Review, as_html: bool) -> bytes:
    whole = outline(history, review)
    if as_html:
        head, body = tag("head", _HEAD, tag("title", whole.heading)), tag("body", _html(whole, 1))
        text = f"<!doctype html>\n{tag('html', head, body, lang='en')}"
    else:
        text = "\n\n".join(_markdown(whole, 1))
    return f"{text}\n".encode()


def _html(block: Block, level: int) -> Html:
    """Each block ends its line, since some mail servers break or refuse a long one."""
    match block:
        case Paragraph(text, aside):
            made = tag("p", text, style="aside" if aside else "")
        case Bullets(lines):
            made = tag("ul", *(_line(tag("li", line)) for line in lines))
        case Table([header, *rows]):
            head = tag("tr", *(tag("th", name) for name in header))
            body = (_line(tag("tr", *map(_cell, row))) for row in rows)
            made = tag("div", tag("table", head, *body), style="table")
        case Link(words, url):
            made = tag("p", tag("a", words, href=url))
        case Chart():
            made = tag("figure", tag("figcaption", block.title), charts.as_svg(block))
        case Section(heading, blocks, tone):
            inner = (_html(each, level + 1) for each in blocks)
            style = f"card {tone}" if tone else ""
            made = tag("section", _line(tag(f"h{level}", heading)), *inner, style=style)
    return _line(made)


def _cell(text: str) -> Html:
    return tag("td", text, style="short" if len(text) <= _LONGEST_UNBROKEN else "")


def _line(markup: Html) -> Html:
    return Html(f"{markup}\n")


def _markdown(block: Block, level: int) -> Iterator[str]:
    match block:
        case Paragraph(text, aside):
            yield f"*{markdown_text(text)}*" if aside else markdown_text(text)
        case Bullets(lines):
            yield markdown_bullets(lines)
        case Table(rows):
            yield markdown_table(rows)
        case Link(words, url):
            yield markdown_link(words, url)
        case Chart():
            bars = f"`{charts.as_bars(block)}`"
            yield f"{markdown_text(block.title)} {bars} {markdown_text(charts.span(block))}"
        case Section(heading, blocks):
            yield f"{'#' * level} {markdown_text(heading)}"
            for each in blocks:
                yield from _markdown(each, level + 1)
