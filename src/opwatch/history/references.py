"""How people name runs, times and testbeds."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Self

from opwatch.history.runs import Origin, Runs
from opwatch.model.errors import BadInput
from opwatch.model.spelling import cudnn_version
from opwatch.model.stored import RunFilter, StoredRun

_LATEST = re.compile(r"latest(?:~(\d{1,6}))?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AGO = re.compile(r"(\d{1,5}) ?([hdw])", re.IGNORECASE)
_HOURS = {"h": 1, "d": 24, "w": 168}
_YEARS = range(1000, 9999)  # clear of the calendar's ends, where a zone or a day more overflows
LISTED = "`opwatch runs` lists them."
_FORMS = "a run's id, latest, latest~1, a date such as 2026-03-04, or cudnn=9.18.1"


When = str | date


def parse_when(given: When, option: str) -> datetime:
    """An ISO 8601 date or time, in UTC unless it says otherwise, or an age such as `7d`."""
    text = given.isoformat() if isinstance(given, date) else str(given)
    if ago := _AGO.fullmatch(text.strip()):
        return datetime.now(UTC) - timedelta(hours=int(ago[1]) * _HOURS[ago[2].lower()])
    try:
        when = datetime.fromisoformat(text.strip())
    except ValueError:
        raise BadInput(
            f"{option} {text}: give a date as 2026-03-04, a time as 2026-03-04T03:10, "
            "or an age as 12h, 7d or 2w."
        ) from None
    if when.year not in _YEARS:
        raise BadInput(f"{option} {text}: give a year from {_YEARS[0]} to {_YEARS[-1]}.")
    return when if when.tzinfo else when.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class RunChoice:
    """Runs as a user picks them. With no reference, runs of every kind are among them."""

    reference: str | None = None
    testbed: str | None = None
    source: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    workload: str | None = None

    @classmethod
    def parse(
        cls,
        reference: str | None,
        testbed: str | None,
        source: str | None,
        since: When | None,
        until: When | None = None,
        workload: str | None = None,
    ) -> Self:
        start = parse_when(since, "--since") if since else None
        end = parse_when(until, "--until") if until else None
        return cls(reference, testbed, source, start, end, workload)


def choose_runs(runs: Runs, choice: RunChoice) -> list[StoredRun]:
    runs.testbeds(choice.testbed)
    runs.refuse_unknown_workload(choice.workload)
    found = runs.matching(
        RunFilter(
            choice.testbed,
            None,
            choice.source,
            choice.since,
            choice.until,
            workload=choice.workload,
        )
    )
    if choice.reference is None:
        return found
    named = {stored.key for stored in find_runs(runs, choice.reference, choice.testbed)}
    return [stored for stored in found if stored.key in named]


def choose_one_run(runs: Runs, choice: RunChoice) -> StoredRun:
    """The last of the runs chosen; with no reference, the latest."""
    found = choose_runs(runs, replace(choice, reference=choice.reference or "latest"))
    if not found:
        asked = {"source": choice.source, "workload": choice.workload}
        lacking = " and ".join(f"the {name} {value}" for name, value in asked.items() if value)
        what = f"No such run has {lacking}" if lacking else "There is no such run"
        raise BadInput(f"{what}.", LISTED)
    return found[-1]


def find_runs(runs: Runs, reference: str, testbed: str | None = None) -> list[StoredRun]:
    """The runs that a reference names, oldest first.

    `latest` passes over retired testbeds, unless there is no other. Re-measurements and excluded
    runs answer only to their id, and runs of an untracked branch also to `branch=` or `commit=`.
    """
    testbeds = runs.testbeds(testbed)
    reference = reference.strip()
    wanted = RunFilter(testbed=testbed, remeasured=False, excluded=False)
    if latest := _LATEST.fullmatch(reference):
        watched = {s.testbed for s in [s for s in testbeds if not s.retired] or testbeds}
        nights = [s for s in runs.tracked(runs.matching(wanted)) if s.run.testbed in watched]
        found = _counted_back(nights, int(latest[1] or 0))
    elif _DATE.fullmatch(reference):
        day = parse_when(reference, "The date")
        found = runs.tracked(
            runs.matching(replace(wanted, since=day, until=day + timedelta(days=1)))
        )
    elif "=" in reference:
        found = _by_field(runs, wanted, *map(str.strip, reference.split("=", maxsplit=1)))
    else:
        found = _by_id(runs, reference, testbed)
    if found:
        return found
    if not runs.matching(last=1):
        raise BadInput(f"{runs.database_name} has no runs yet. Start with: opwatch collect")
    if testbed and is_id(reference) and (elsewhere := _by_id(runs, reference, None)):
        raise BadInput(f"Run {reference} is of {elsewhere[0].run.testbed}, not of {testbed}.")
    raise BadInput(f"No run matches {reference}. Give {_FORMS}.", LISTED)


def find_one_run(runs: Runs, reference: str, testbed: str | None) -> StoredRun:
    """For a decision, which must never fall on a run that the user did not mean."""
    stored, *others = find_runs(runs, reference, testbed)
    if others:
        count = len(others) + 1
        raise BadInput(f"{reference} names {count} runs. Give one's id from `opwatch runs`.")
    return stored


def is_id(reference: str) -> bool:
    reference = reference.strip()
    return not (_LATEST.fullmatch(reference) or _DATE.fullmatch(reference) or "=" in reference)


def named_field(reference: str) -> str | None:
    """`cudnn` for `cudnn=9.18.1`, and None for a reference of any other form."""
    name, sign, _ = reference.partition("=")
    return name.strip().lower() if sign else None


def _counted_back(runs: list[StoredRun], back: int) -> list[StoredRun]:
    """Within each origin, and within each shard where the last run was one."""
    series = defaultdict[Origin, list[StoredRun]](list)
    for stored in runs:
        series[Origin.of(stored)].append(stored)
    found = set()
    for own in series.values():
        parts = [own]
        if last := own[-1].run.scope.shard:
            shards = dict.fromkeys(stored.run.scope.shard for stored in own)
            parts = [
                [stored for stored in own if stored.run.scope.shard in (shard, None)]
                for shard in shards
                if shard and shard.count == last.count
            ]
        found |= {part[-1 - back].key for part in parts if len(part) > back}
    return [stored for stored in runs if stored.key in found]


def _by_field(runs: Runs, wanted: RunFilter, name: str, value: str) -> list[StoredRun]:
    if name == "branch":
        return [s for s in runs.dated(runs.matching(wanted)) if s.run.any_branch == value]
    if name == "commit":
        every = runs.dated(runs.matching(wanted))
        return [s for s in every if value and (s.run.commit or "").startswith(value)]
    if name.lower() == "cudnn":
        name, value = "cudnn", cudnn_version(value)
    return [
        stored
        for stored in runs.tracked(runs.matching(wanted))
        if value in (stored.run.environment.get(name), stored.run.labels.get(name))
    ]


def _by_id(runs: Runs, prefix: str, testbed: str | None) -> list[StoredRun]:
    if not prefix:
        return []
    found = runs.matching(RunFilter(testbed=testbed, id_prefix=prefix))
    found = [stored for stored in found if stored.run.id == prefix] or found
    if len(found) > 1:
        raise BadInput(f"{len(found)} runs have an id that starts with {prefix}. Give more of it.")
    return found
