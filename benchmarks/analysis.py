"""Time the analysis, `check` and `report` on simulated histories: `python -m benchmarks.analysis`.

Each benchmark has a device, a host and a wall time, so 1,000 benchmarks are 3,000 series.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.synthetic import nights
from opwatch.db.database import Database
from opwatch.db.store import store_runs

USUAL = 1000
REPORT = "a week's report"
TARGETS_S = {"full rebuild": 10, "analysis after a night": 3, "check": 1.5, REPORT: 15}
GROWTH_AT_TEN_TIMES = 11
MEMORY_TARGET_MB = 1000


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def run_check(database: Path) -> Cost:
    """`check` analyses whatever is out of date. The planted regressions make it exit 1."""
    return run(database, 1, "check")


def run(database: Path, exit_code: int, *words: str) -> Cost:
    command = [sys.executable, "-m", "opwatch", *words, "--db", str(database)]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        sys.exit(f"{words[0]} exited {process.returncode}, and should have given {exit_code}")
    cpu_s = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - started, cpu_s, usage.ru_maxrss / 1024)


def measure(benchmarks: int, count: int) -> dict[str, Cost]:
    with TemporaryDirectory(prefix="opwatch-benchmark-") as folder:
        path = Path(folder, "history.db")
        costs = {}
        with Database(str(path)) as database:
            for night, record in enumerate(nights("gpu-a", benchmarks, count), start=1):
                if night == count:
                    costs["full rebuild"] = run_check(path)
                store_runs(database, [record])
        costs["analysis after a night"] = run_check(path)
        costs["check"] = min((run_check(path) for _ in range(3)), key=lambda cost: cost.wall_s)
        review = Path(folder, "week.html")
        reports = [run(path, 0, "report", "-o", str(review)) for _ in range(3)]
        costs[REPORT] = sorted(reports, key=lambda cost: cost.wall_s)[1]
        print(f"  The review has {review.stat().st_size / 1e3:,.0f} kB.")
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--usual-only", action="store_true", help="skip ten times the size")
    options = parser.parse_args()
    print("Simulated histories in SQLite. Each figure includes the start of the process.")
    for scale in (1,) if options.usual_only else (1, 10):
        print(f"\n{scale * USUAL:,} benchmarks x 3 times x {options.nights} nights")
        for name, cost in measure(scale * USUAL, options.nights).items():
            growth = 1 if scale == 1 or name == REPORT else GROWTH_AT_TEN_TIMES
            target_s = TARGETS_S[name] * growth
            print(
                f"  {name:<24}{cost.wall_s:6.2f} s (CPU {cost.cpu_s:5.2f} s; target {target_s:g} s)"
                f"  {cost.peak_mb:4.0f} MB (target {MEMORY_TARGET_MB} MB)",
                flush=True,
            )


if __name__ == "__main__":
    main()
