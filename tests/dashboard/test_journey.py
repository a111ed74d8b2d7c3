"""In Chromium, against the real command."""

import csv
import io
import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from opwatch.dashboard.pages import Page
from opwatch.model.run import Testbed
from tests.dashboard.browser import click_point, click_row, drawn, serving, visit
from tests.records import record, result

expect.set_options(timeout=60_000)


def download(tab, name):
    with tab.expect_download() as started:
        tab.locator(f".st-key-download-{name} button").click()
    return started.value.path().read_bytes()


def parameters(tab):
    return {name: value for name, (value,) in parse_qs(urlsplit(tab.url).query).items()}


def test_from_the_overview_to_a_review_ready_csv(tab, own_demo_db, cudnn_incident, opwatch):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    with serving(own_demo_db) as served:
        visit(tab, served.url)
        tab.locator(f".st-key-card-open-{cudnn_incident}").click()
        expect(tab.get_by_text("What they share")).to_be_visible()
        assert tab.url == f"{served.url}/incident?number={cudnn_incident}"

        click_row(drawn(tab), "benchmarks", 2)
        expect(tab).to_have_url(re.compile("benchmark="))
        benchmark = parameters(tab)["benchmark"]
        expect(tab.get_by_role("heading", name=benchmark)).to_be_visible()

        expect(drawn(tab).locator("[class*=st-key-chart] .role-axis-label").first).not_to_be_empty()
        click_point(tab, -1)
        point = tab.locator(".st-key-point")
        expect(point).to_contain_text("SM clock")
        assert "run" in parameters(tab)
        chosen = drawn(tab).locator(".st-key-point dl").first.inner_text()

        tab.get_by_placeholder("Note (optional)").fill("=reported *upstream*")
        tab.get_by_role("button", name="Investigating").click()
        expect(tab.locator(".stHtml p", has_text="=reported *upstream*")).to_be_visible()

        whole = download(drawn(tab), f"incident-{cudnn_incident}-csv")
        assert b"cuDNN 9.8.0" in download(tab, f"incident-{cudnn_incident}-md")
        tab.get_by_placeholder("Search benchmarks").fill("conv_forward")
        tab.keyboard.press("Enter")
        expect(tab).to_have_url(re.compile("q="))

        visit(tab, tab.url)
        expect(tab.get_by_role("heading", name=benchmark)).to_be_visible()
        assert point.locator("dl").first.inner_text() == chosen
        filtered = download(tab, f"incident-{cudnn_incident}-csv")
        assert "Traceback" not in served.log.read_text()

    options = ("export", "findings", "--incident", cudnn_incident, "--db", own_demo_db)
    assert whole == opwatch(*options, text=False).stdout
    rows = list(csv.DictReader(io.StringIO(filtered.decode())))
    assert [(row["op"], row["note"]) for row in rows] == [
        ("conv_forward", "'=reported *upstream*")
    ] * 6
    assert all(url.removeprefix("blob:").startswith(served.url) for url in asked)


def test_tables_download_what_the_commands_export_and_back_undoes_a_click(tab, demo_db, opwatch):
    with serving(demo_db) as served:
        for name in ("unrolling", "stats"):
            exported = opwatch("export", name, "--testbed", "gpu-b", "--db", demo_db, text=False)
            visit(tab, f"{served.url}/{name}?testbed=gpu-b")
            assert download(tab, f"{name}-csv") == exported.stdout
        tab.locator(".st-key-table-ops").hover(position={"x": 150, "y": 50})
        grids_own = tab.get_by_role("button", name="Download as CSV: ops", include_hidden=True)
        assert (grids_own.count(), grids_own.is_visible()) == (1, False)
        first, second = (line.split(",")[2] for line in exported.stdout.decode().splitlines()[1:3])
        click_row(tab, "ops", 1)
        expect(tab.get_by_role("heading", name=second, exact=True)).to_be_visible()
        tab.go_back()
        expect(tab.get_by_role("heading", name=first, exact=True)).to_be_visible()

        tab.get_by_role("link", name="Overview").click()
        expect(tab.get_by_role("heading", name="Testbeds")).to_be_visible()
        click_row(drawn(tab), "testbeds", 2)
        expect(tab.get_by_text("runs on gpu-c")).to_be_visible()


def test_users_text_stays_text_and_a_proxy_names_who_decided(tab, sqlite_history, sqlite_url):
    marked = "a*b*c ![x](/fetched) <img src=/fetched> :red[x] $1$ :smile:"
    name = marked + "_very_long" * 60
    nights = [
        record(
            [result(name, 100 if night < 8 else 130, 5)],
            night,
            Testbed(marked, marked),
            id=f"{night:016x}",
            environment={"cudnn": f"{marked}{night // 8}", marked: marked},
        )
        for night in range(12)
    ]
    sqlite_history.store(nights)
    asked = []
    tab.on("request", lambda request: asked.append(urlsplit(request.url).path))
    tab.set_extra_http_headers({"X-Forwarded-User": "on-call"})
    paths = [page.path for page in Page] + ["cudnn?view=versions", "incident?number=1"]
    with serving(sqlite_url, "--user-header", "X-Forwarded-User") as served:
        for path in paths:
            main = visit(tab, f"{served.url}/{path}").get_by_test_id("stMain")
            assert main.locator("em, img, .katex, [data-testid=stException]").count() == 0, path
            assert main.evaluate("main => main.scrollWidth <= main.clientWidth"), path
        expect(tab.get_by_role("heading", level=2, name=marked)).to_be_visible()
        tab.get_by_role("button", name="Noise").click()
        expect(tab.get_by_text("on-call")).to_be_visible()
    assert "/fetched" not in asked
    assert sqlite_history.incidents.find(1).decision.who == "on-call"
