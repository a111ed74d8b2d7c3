"""The dashboard in Chromium, on simulated histories: `python -m benchmarks.dashboard [SIZE]...`.

A page's time runs from asking for its URL until every chart and table is drawn. The server has
drawn each page before, for another testbed. "First" has none of this testbed's data cached, as
for the first viewer of the morning; "again" is the median of three more loads.
"""

import argparse
import statistics
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import Browser, Page

from benchmarks.storage import report
from benchmarks.synthetic import nights
from opwatch.db.store import RunWriter, store_runs
from opwatch.history.history import History
from opwatch.model.benchmark import Benchmark
from opwatch.model.run import RunRecord
from opwatch.settings import Settings
from tests.dashboard.browser import LAPTOP, Served, chromium, drawn, serving, visit

# Testbeds, benchmarks and nights, with a page's target in seconds.
SIZES = {"usual": (1, 1000, 365, 1.5), "large": (1, 10_000, 365, 2.0), "fleet": (100, 600, 30, 2.5)}
CLICK_S, ROWS_PER_S, VIEWERS, TURNS = 0.5, 75_000, 10, 3
TESTBED, WARM_UP = "gpu-0", "warm-up"

_ALGORITHMS = {1: "heuristic", 2: "gemm", 4: "fft", 8: "winograd"}
_ANSWER = "() => [...document.querySelectorAll('h2, .st-key-point')].map(e => e.textContent).join()"


def fill(db: Path, testbeds: int, benchmarks: int, count: int) -> None:
    shapes = {f"gpu-{n}": (benchmarks, count) for n in range(testbeds)} | {WARM_UP: (200, 40)}
    with History(Settings(db=str(db))) as history:
        for seed, (name, (width, length)) in enumerate(shapes.items()):
            for night, record in enumerate(nights(name, width, length, seed), start=1):
                store_runs(
                    history._database, [with_algorithms(record) if night == length else record]
                )
        history.incidents.ranked()


def with_algorithms(record: RunRecord) -> RunRecord:
    """The simulated suite has no choice of algorithm, which would leave that page empty."""
    added = []
    for result in record.results:
        if result.library == "cudnn" and (asked := _ALGORITHMS.get(result.benchmark.unroll)):
            case = result.benchmark
            benchmark = Benchmark.of(f"conv_{case.op}", case.axes, "cudnn", {"algorithm": asked})
            ran = "gemm" if asked == "heuristic" else asked
            added.append(replace(result, benchmark=benchmark, algorithm=ran))
    return replace(record, results=[*record.results, *added])


def paths(db: Path, testbed: str) -> dict[str, str]:
    with History(Settings(db=str(db))) as history:
        incident = max(history.incidents.ranked(testbed), key=lambda i: i.summary.affected)
    named = ("history", "stats", "unrolling", "cudnn", "compare", "runs")
    return {
        "overview": "/",
        "incidents": "/incident",
        "incident": f"/incident?number={incident.number}",
        **{name: f"/{name}?testbed={testbed}" for name in named},
        "cudnn versions": f"/cudnn?testbed={testbed}&view=versions",
    }


def timed(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def load(page: Page, url: str) -> None:
    visit(page, url)
    if page.locator("[data-testid=stException], .notice.bad:has-text('No data')").count():
        raise RuntimeError(f"{url} shows an error")


def time_pages(page: Page, url: str, pages: dict[str, str], size: str, repeats: int) -> None:
    for name, path in pages.items():
        first, *again = (timed(load, page, url + path) for _ in range(1 + repeats))
        report(f"{size}: {name}, first", first, SIZES[size][3])
        if again:
            report(f"{size}: {name}, again", statistics.median(again), SIZES[size][3])


def time_clicks(page: Page, url: str, pages: dict[str, str], size: str) -> None:
    """From the click until what it chose is drawn, as the median of five different ones."""

    def points() -> Iterator[tuple[float, float]]:
        marks = page.locator("[class*=st-key-chart] .mark-symbol.role-mark").first.locator("path")
        for index in range(3, 28, 5):
            box = marks.nth(index).bounding_box()
            yield box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def rows() -> Iterator[tuple[float, float]]:
        table = page.locator(".listing").first
        table.evaluate("table => table.scrollIntoView({block: 'center'})")
        boxes = (table.locator("tbody tr").nth(row).bounding_box() for row in range(1, 6))
        return ((box["x"] + 150, box["y"] + 10) for box in boxes)

    def click(x: float, y: float, before: str) -> None:
        page.mouse.click(x, y)
        page.wait_for_function(f"before => ({_ANSWER})() != before", arg=before)
        drawn(page)

    for name, targets in {"history": points, "incident": rows, "stats": rows, "runs": rows}.items():
        load(page, url + pages[name])
        times = []
        for x, y in list(targets()):
            page.mouse.move(x, y)
            page.wait_for_timeout(600)
            times.append(timed(click, x, y, page.evaluate(_ANSWER)))
        report(f"{size}: a click on {name}", statistics.median(times), CLICK_S)


def time_csv(served: Served, size: str) -> None:
    def resident_mb() -> float:
        status = Path(f"/proc/{served.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    rows, memory, start = -1, [], time.perf_counter()
    with urllib.request.urlopen(f"{served.url}/results.csv") as response:
        while chunk := response.read(2**22):
            rows += chunk.count(b"\n")
            memory.append(resident_mb())
    rate = rows / (time.perf_counter() - start)
    verdict = "met" if rate >= ROWS_PER_S else "MISSED"
    early = max(memory[: len(memory) // 4 + 1])
    print(f"{size}: CSV of {rows:,} rows at {rate:,.0f} a second, target {ROWS_PER_S:,}, {verdict}")
    print(f"{size}: the server held {early:.0f} MB a quarter in, {max(memory):.0f} MB at most")


def crowd(browser: Browser, served: Served, db: Path, pages: dict[str, str], size: str) -> None:
    """The viewers load different pages, all at once, while results are committed one by one."""
    done, written = threading.Event(), []

    def collect() -> None:
        (record,) = nights(TESTBED, SIZES[size][1], 1)
        run = replace(record.run, id=f"{time.time_ns():016x}", started_at=datetime.now(UTC))
        with History(Settings(db=str(db))) as history:
            # Excluded, so that a database that is kept gives the same pages next time.
            writer = RunWriter(history._database, replace(run, excluded=True))
            for result in record.results:
                if done.wait(0.2):
                    break
                written.append(writer.write(result))

    collector = threading.Thread(target=collect)
    context = browser.new_context(viewport=LAPTOP)
    viewers, urls, errors = [context.new_page() for _ in range(VIEWERS)], list(pages.values()), 0
    collector.start()
    try:
        for turn in range(TURNS):
            for number, viewer in enumerate(viewers):
                viewer.goto(served.url + urls[(turn + number) % len(urls)], wait_until="commit")
            for viewer in viewers:
                failures = "[data-testid=stException], .notice:has-text('Cannot')"
                errors += drawn(viewer).locator(failures).count()
    finally:
        done.set()
        collector.join()
        context.close()
    errors += served.log.read_text().count("Traceback")
    print(
        f"{size}: {VIEWERS} viewers drew {VIEWERS * TURNS} pages during {len(written)} "
        f"commits, with {errors} errors, target 0, {'MISSED' if errors else 'met'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help=f"of: {', '.join(SIZES)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the databases for reuse")
    parser.add_argument("--first", action="store_true", help="time only each page's first draw")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(chromium())
        for size in options.sizes or SIZES:
            db = folder / f"{size}.db"
            if not db.exists():
                fill(db, *SIZES[size][:3])
            pages = paths(db, TESTBED)
            with serving(db) as served, browser.new_context(viewport=LAPTOP) as context:
                page = context.new_page()
                for path in paths(db, WARM_UP).values():
                    load(page, served.url + path)
                time_pages(page, served.url, pages, size, 0 if options.first else 3)
                if options.first:
                    continue
                time_clicks(page, served.url, pages, size)
                time_csv(served, size)
                if size == "usual":
                    crowd(browser, served, db, pages, size)


if __name__ == "__main__":
    main()
