import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from opwatch.demo import fill_with_demo
from opwatch.history.history import History
from opwatch.settings import Settings
from tests.dashboard.drawing import pages_of


def _command(*arguments):
    command = [sys.executable, "-m", "opwatch", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(scope="session")
def demo_db(tmp_path_factory):
    """Shared, so only to be read. `own_demo_db` may be written."""
    db = tmp_path_factory.mktemp("demo") / "demo.db"
    with History(Settings(db=str(db))) as history:
        fill_with_demo(history)
    with closing(sqlite3.connect(db)) as connection:  # so that the one file can be copied
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return db


@pytest.fixture
def own_demo_db(demo_db, tmp_path):
    return shutil.copy(demo_db, tmp_path / "demo.db")


@pytest.fixture
def demo(demo_db):
    with pages_of(demo_db) as draw:
        yield draw


@pytest.fixture(scope="session")
def cudnn_incident(demo_db):
    """The number of the demo's regression after a cuDNN upgrade."""
    with History(Settings(db=str(demo_db))) as history:
        return str(history.incidents.ranked("gpu-b")[0].number)


@pytest.fixture(scope="session")
def cpu_db(tmp_path_factory):
    """A real run."""
    folder = tmp_path_factory.mktemp("cpu")
    (folder / "empty.toml").touch()
    options = ("--db", folder / "cpu.db", "--config", folder / "empty.toml", "--testbed", "laptop")
    _command("collect", "--device", "cpu", "--quick", "-k", "axpy", "-k", "fft", *options)
    return folder / "cpu.db"


@pytest.fixture(scope="session")
def imported_db(tmp_path_factory):
    """Another tool's table: wall times only, no device model, and a step on the seventh day."""
    folder = tmp_path_factory.mktemp("imported")
    rows = [
        f"2026-03-{day:02},{name},{(130 if day > 6 and name == 'sort/big' else 100) + day % 3 / 10}"
        for day in range(1, 13)
        for name in ("sort/big", "scan")
    ]
    (folder / "times.csv").write_text("\n".join(["started_at,benchmark,wall_us", *rows]))
    (folder / "empty.toml").touch()
    options = ("--db", folder / "imported.db", "--config", folder / "empty.toml")
    _command("import", folder / "times.csv", "--testbed", "ci", *options)
    return folder / "imported.db"
