"""A download has the rows on the screen, and says where it came from."""

import csv
import io
import shutil
import subprocess

import pandas as pd
import pytest
from typer.testing import CliRunner

from opwatch.cli.app import app
from opwatch.reports.formats import as_csv
from tests.dashboard.drawing import Drawn
from tests.records import record, result
from tests.support import require

HOME = "http://localhost:8501"


def rows_of(content, **dialect):
    return list(csv.DictReader(io.StringIO(content.decode()), **dialect))


def table_rows(markdown):
    return sum(line.startswith("| ") for line in markdown.splitlines()) - 2


@pytest.mark.parametrize(
    ("path", "parameters", "name", "command"),
    [
        (
            "stats",
            {"testbed": "gpu-b", "source": "opwatch"},
            "stats",
            "export stats --testbed gpu-b --source opwatch",
        ),
        ("unrolling", {"testbed": "gpu-a"}, "unrolling", "export unrolling --testbed gpu-a"),
        ("incident", {"number": "3"}, "incident-3", "export findings --incident 3"),
        (
            "compare",
            {"before": "latest~1", "show": "all"},
            "compare",
            "compare latest~1 latest --format csv",
        ),
    ],
)
def test_unfiltered_it_is_what_the_command_writes(demo, demo_db, path, parameters, name, command):
    done = CliRunner().invoke(app, [*command.split(), "--db", str(demo_db)])
    assert demo(path, **parameters).download(name) == done.stdout_bytes


def test_an_incidents_markdown_has_every_row_shown_and_no_other(sqlite_history):
    names = [f"axpy[n={n}]/kernel[unroll={factor}]" for n in range(9) for factor in (4, 8)]
    sqlite_history.store(
        [record([result(name, 100 + 30 * (n > 7)) for name in names], n) for n in range(12)]
    )
    page = Drawn(sqlite_history, "incident", {"number": "1"})
    assert table_rows(page.download("incident-1", "Markdown")) == 18
    page.app.text_input(key="url-q").set_value("unroll=8")
    markdown = page.download("incident-1", "Markdown")
    assert table_rows(markdown) == len(page.rows("benchmarks")) == 9
    assert f"({HOME}/incident?number=1&q=unroll%3D8)" in markdown


def test_a_comparisons_markdown_follows_search_and_all_and_has_the_advice(demo):
    page = demo("cudnn", view="versions", show="all", q="batch_norm device")
    markdown = page.download("cudnn-versions", "Markdown")
    assert table_rows(markdown) == len(page.rows("differences")) == 2
    assert markdown.startswith("cuDNN 9.8.0 to 9.10.2. It depends on the workload")
    assert "Still on 9.8.0: gpu-a" in markdown


def test_the_lists_downloads_follow_its_search_and_link_back(demo):
    page = demo("incident", q="axpy")
    (incident,) = rows_of(page.download("incidents"))
    findings = rows_of(page.download("incidents", "Findings: CSV"))
    assert {row["op"] for row in findings} == {incident["ops"]} == {"axpy"}
    page_url = f"{HOME}/incident?number={incident['incident']}"
    assert {row["url"] for row in findings} == {incident["url"]} == {page_url}


def test_libreoffice_runs_no_cell_and_keeps_a_workbooks_text(sqlite_history, sqlite_url, tmp_path):
    require(shutil.which("soffice"), "LibreOffice Calc")
    names = ["a;=1+1", "b;=1+1;", 'c\n=1+1;"=1+1";', "=1+1", "{=1+1}", "5 \N{MICRO SIGN}s"]
    details = {"environment": {"cuda": "12.10"}, "commit": "1234e56"}
    sqlite_history.store([record([result(name, 1.5) for name in names], **details)])
    page = Drawn(sqlite_history, "runs", {})
    (tmp_path / "page.xlsx").write_bytes(page.download("results", "Spreadsheet"))
    (tmp_path / "plain.csv").write_bytes(page.download("results"))
    (tmp_path / "unguarded.csv").write_bytes(b"a;=1+1;\r\n")
    command = ["export", "results", "--db", sqlite_url, "-o", str(tmp_path / "command.xlsx")]
    assert CliRunner().invoke(app, command).exit_code == 0

    def opened(*files, options=()):
        """What Calc shows of each, as UTF-8 with commas."""
        saving = ["--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76", "--outdir", "seen"]
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", *options, *saving, *files]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return [(tmp_path / "seen" / file).with_suffix(".csv").read_bytes() for file in files]

    for seen in opened("page.xlsx", "command.xlsx"):
        cells = [(r["benchmark"], r["cuda"], r["commit"], r["device_us"]) for r in rows_of(seen)]
        assert cells == [(name, "12.10", "1234e56", "1.5") for name in names]
    with_semicolons = ["--infilter=Text - txt - csv (StarCalc):59,34,76"]
    for seen, runs in zip(
        opened("plain.csv", "unguarded.csv", options=with_semicolons), (False, True), strict=True
    ):
        assert any("2" in row for row in csv.reader(io.StringIO(seen.decode()))) == runs


def test_a_semicolon_is_quoted():
    assert as_csv(pd.DataFrame({"name": ["a;=1+1"]})) == b'name\r\n"a;\'=1+1"\r\n'
