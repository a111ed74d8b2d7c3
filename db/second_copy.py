"""How a run that arrives again may differ from the one that is stored.

It may bring what the stored one lacks. It may not contradict it: whichever came first would win,
and the order of imports would decide the verdicts.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, update

from opwatch.db import schema
from opwatch.db.results import select_results
from opwatch.db.rows import run_row
from opwatch.db.values import benchmark_key
from opwatch.model.errors import BadInput
from opwatch.model.result import Result
from opwatch.model.run import Run
from opwatch.model.stored import Addition
from opwatch.model.units import format_instant, scaled_unit

# Our export keeps nine digits, and a spreadsheet that saves it again may keep only six.
_SAME_VALUE = 1e-5

# What `export results` has and `export measurements` has not. Unknown calls are stored as 1.
RESULT_DETAILS = ("noise", "calls", "host_calls", "work_bytes", "work_flops", "peak_bytes_per_s")

HOW_TO_CORRECT = "If it corrects the stored one, import it by itself with --replace."

AnyRow = Row[*tuple[Any, ...]]


def check_results(
    connection: Connection, run: Run, run_key: int, given: Mapping[int, Result]
) -> tuple[set[int], dict[int, Result]]:
    """The keys of the stored run's benchmarks, and the results that add to the stored ones.

    Those keep only the values that are lacking. Refuses a result that is stored otherwise.
    """
    stored = {
        benchmark_key(run.source, result.benchmark.id): result
        for result in select_results(connection, run_key)
    }
    lacking = {}
    for key in [key for key in given if key in stored]:
        result, known = given[key].checked(), stored[key]
        if difference := difference_between(result, known):
            raise _contradiction(run, f"{result.benchmark.id} {difference}")
        values = {m: value for m, value in result.values.items() if m not in known.values}
        if values or _known_details(result) - _known_details(known):
            lacking[key] = replace(result, values=values)
    return set(stored), lacking


def _known_details(result: Result) -> set[str]:
    return {
        name
        for name in RESULT_DETAILS
        if getattr(result, name) not in (None, 1 if name.endswith("calls") else 0)
    }


def merge_details(
    connection: Connection, run: Run, known: AnyRow, brings_results: bool, correcting: bool
) -> Addition:
    """Add the versions, commit and branch that the stored run lacks.

    One that differs replaces the stored one if `correcting`. If not, it is refused only if it comes
    with new results, which would be filed under a version that they were not measured with.
    Otherwise nothing is lost, and the cause may be a spreadsheet that took it for a number.
    """
    row = run_row(run)
    given, stored = _details(row), _details(known._asdict())
    lacking = tuple(name for name in given if name not in stored)
    differing = tuple(name for name in given if stored.get(name, given[name]) != given[name])
    corrected, kept = (differing, ()) if correcting else ((), differing)
    if kept and brings_results:
        name = kept[0]
        raise _contradiction(run, f"{name} is {given[name]} here, but {stored[name]} as stored")
    if lacking or corrected:
        right = {name: given[name] for name in corrected}
        commit = right.pop("commit", known.commit or row["commit"])
        branch = right.pop("branch", known.branch or row["branch"])
        environment = row["environment"] | known.environment | right
        own = update(schema.runs).where(schema.runs.c.id == known.id)
        connection.execute(own, {"environment": environment, "commit": commit, "branch": branch})
    return Addition(run, False, 0, lacking, kept, corrected_details=corrected)


def _details(row: Mapping[str, Any]) -> dict[str, str]:
    fields = {**row["environment"], "commit": row["commit"], "branch": row["branch"]}
    return {name: value for name, value in fields.items() if value}


def difference_between(result: Result, stored: Result) -> str | None:
    """A value that either lacks is no difference: an export may leave out any column or metric."""
    if result.status != stored.status:
        return f"is {result.status} here, but {stored.status} as stored"
    for metric, value in result.values.items():
        known = stored.values.get(metric, value)
        if not math.isclose(value, known, rel_tol=_SAME_VALUE):
            size, unit = scaled_unit(value, metric.unit)
            here, there = (f"{each / size:.7g} {unit}".strip() for each in (value, known))
            return f"has a {metric.label()} of {here} here, but {there} as stored"
    return None


def _contradiction(run: Run, what: str) -> BadInput:
    return BadInput(
        f"Run {run.id} of {run.testbed} at {format_instant(run.started_at)} is already stored, "
        f"and {what}. Nothing was stored. If this is another run, give it its own time or testbed "
        "(in the file, or with --time or --testbed).",
        HOW_TO_CORRECT,
    )
