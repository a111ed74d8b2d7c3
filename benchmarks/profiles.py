"""`diff` on large traces, and the breakdown beside HolisticTraceAnalysis's.

    python -m benchmarks.profiles diff
    python -m benchmarks.profiles breakdown --peer-python /tmp/peers/bin/python

Both need OPWATCH_CORPUS, a folder of other projects' published results.
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.importing import command_cost, judge, write_trace

TRACE_MB, TARGET_S, TARGET_MB, TARGET_PCT = 500, 60, 1000, 1
_IDS = ("correlation", "External id")

# It leaves out a trace's last step unless it is told not to.
_PEER = """
import sys
from hta.trace_analysis import TraceAnalysis

analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
times = analysis.get_temporal_breakdown(visualize=False)
overlap = analysis.get_comm_comp_overlap(visualize=False)
print(times.merge(overlap, on="rank").to_json(orient="records"))
"""


def write_repeated(real: Path, path: Path, megabytes: int) -> None:
    """A real trace's steps again and again, with their shapes, each time with new times and ids."""
    events = [
        e for e in json.loads(gzip.decompress(real.read_bytes()))["traceEvents"] if "dur" in e
    ]

    def moved(event: dict[str, Any], turn: int) -> dict[str, Any]:
        name, mark, number = event["name"].partition("ProfilerStep#")
        details = event.get("args", {})
        ids = {key: details[key] + turn * 10**8 for key in _IDS if key in details}
        name += f"{mark}{int(number) + 2 * turn}" if mark else ""
        return event | {"name": name, "ts": event["ts"] + turn * 1_300_000, "args": details | ids}

    with path.open("w") as file:
        written, turn = file.write('{"traceEvents": [\n'), 0
        while written < megabytes * 10**6:
            written += file.write(json.dumps([moved(e, turn) for e in events])[1:-1] + ",\n")
            turn += 1
        file.write('{"ph": "M"}]}\n')


def time_diff(two_ranks: Path) -> None:
    real = [partial(write_repeated, two_ranks / f"rank{rank}.json.gz") for rank in (0, 1)]
    kinds: dict[str, list[Callable[[Path, int], None]]] = {
        "real steps, repeated": [*real],
        "made up, with the most events a byte": [write_trace] * 2,
    }
    for kind, writers in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("before.json", "after.json")]
            for write, path in zip(writers, paths, strict=True):
                write(path, TRACE_MB)
            cost = command_cost("diff", *paths)
        figures = f"{cost.wall_s:.1f} s ({cost.cpu_s:.1f} s of CPU), {cost.peak_mb:.0f} MB"
        print(f"Two {TRACE_MB} MB traces, {kind}: {figures}")
        judge(cost.wall_s, TARGET_S, "s")
        judge(cost.peak_mb, TARGET_MB, "MB")


def compare_breakdowns(two_ranks: Path, peer_python: str) -> None:
    def output(*command: str | Path) -> list[str]:
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines()

    theirs = {
        row["rank"]: row for row in json.loads(output(peer_python, "-c", _PEER, two_ranks)[-1])
    }
    table = output(sys.executable, "-m", "opwatch", "breakdown", two_ranks, "--format", "csv")
    steps, worst_pct = 2, 0.0
    print(f"{'rank':>4} {'what':28} {'opwatch':>12} {'HTA':>12} {'apart':>8}")
    for row in csv.DictReader(table):
        peer = theirs[int(row["rank"])]
        us = {name[:-3]: float(cell) * steps for name, cell in row.items() if name.endswith("_us")}
        overlap_pct = 100 * us["hidden"] / (us["hidden"] + us["communication"])
        pairs = {
            "compute (us)": (us["compute"], peer["compute_time(us)"]),
            "communication, copies (us)": (
                us["communication"] + us["copies"],
                peer["non_compute_time(us)"],
            ),
            "idle (us)": (us["idle"], peer["idle_time(us)"]),
            "communication hidden (%)": (overlap_pct, peer["comp_comm_overlap_pctg"]),
        }
        for what, (own, other) in pairs.items():
            apart_pct = 100 * abs(own / other - 1)
            worst_pct = max(worst_pct, apart_pct)
            print(f"{row['rank']:>4} {what:28} {own:12,.2f} {other:12,.2f} {apart_pct:7.3f}%")
    judge(worst_pct, TARGET_PCT, "%")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("diff", "breakdown"))
    parser.add_argument("--peer-python", default=sys.executable, help="one that has the peer")
    given = parser.parse_args()
    if not (corpus := os.environ.get("OPWATCH_CORPUS")):
        parser.error("set OPWATCH_CORPUS")
    two_ranks = Path(corpus, "results/torch_profiler/two_ranks")
    if given.what == "diff":
        time_diff(two_ranks)
    else:
        compare_breakdowns(two_ranks, given.peer_python)


if __name__ == "__main__":
    main()
