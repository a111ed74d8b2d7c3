"""A user's repository and package index. The suite's clock is scripted, so no test is timed."""

import subprocess
import zipfile

SUITE = """
import library
from opwatch import benchmark


@benchmark(name=tuple(library.SECONDS))
def work(device, name):
    device.time_device = lambda run, gated: [run(), library.seconds(name)][1]
    return lambda: library.answer(name)
"""
LIBRARY = """
import os

import numpy as np

SECONDS = {seconds!r}


def seconds(name):
    return SECONDS[name]


def answer(name):
    return np.arange(4.0)

"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")
        (folder / "suite.py").write_text(SUITE)

    def git(self, *arguments):
        who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        command = ["git", "-C", self.folder, *who, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, more="", **seconds):
        (self.folder / "library.py").write_text(
            LIBRARY.format(seconds=seconds or {"a": 1.0}) + more
        )

    def commit(self, subject="Change it", more="", **seconds):
        self.write(more, **seconds)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


def wheel(folder, name, version, files, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *fields]),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    listed = [*files, f"{stem}.dist-info/RECORD"]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for own, text in (files | {listed[-1]: "".join(f"{each},,\n" for each in listed)}).items():
            archive.writestr(own, text)
    return path
