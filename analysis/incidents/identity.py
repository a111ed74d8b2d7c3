"""Recognising stored incidents in a fresh analysis, so that they keep numbers and decisions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from opwatch.model.derived import (
    DerivedIncident,
    Identity,
    Onset,
    Period,
    StoredFinding,
    StoredIncident,
)
from opwatch.model.finding import Finding
from opwatch.model.incident import Choice, seen_as
from opwatch.model.rules import Rules

Candidate = tuple[int, Finding, Onset]
# Two testbeds that were joined may each have seen one event. The incident with a decision stays,
# and of two decisions, the one that keeps it open.
_STANDING = {Choice.UNDECIDED: 0, Choice.NOISE: 1, Choice.ACCEPT: 1, Choice.INVESTIGATING: 2}


def identify(
    derived: Sequence[DerivedIncident],
    known: Sequence[StoredIncident],
    rules: Rules,
    left_out: Collection[datetime],
) -> list[Identity]:
    """Give each incident its identity. `left_out` are the start times of the excluded runs.

    Each stored finding votes for the one incident that holds it now, so a later step in the same
    benchmark gets no vote, and never inherits an acceptance.
    """
    candidates = defaultdict[tuple[object, ...], list[Candidate]](list)
    for index, fresh in enumerate(derived):
        for finding, onset in zip(fresh.findings, fresh.onsets, strict=True):
            seen = seen_as(finding.benchmark.id, _metric_name(finding))
            key = (fresh.source, fresh.workload, finding.kind, seen)
            candidates[key].append((index, finding, onset))
    votes, exact = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for old in known:
        for was in old.findings:
            seen = seen_as(rules.current_id(was.benchmark), was.metric)
            key = (old.source, old.workload, old.kind, seen)
            lenient = old.was_confirmed or was.began.first in left_out
            matches = [
                (_distance(was, finding), index)
                for index, finding, onset in candidates.get(key, ())
                if _is_same(was, finding, onset, lenient)
            ]
            if matches:
                distance, index = min(matches)
                votes[index, old.number] += 1
                exact[index, old.number] += not any(distance)

    by_number = {old.number: old for old in known}

    def strength(pair: tuple[int, int]) -> tuple[int, int, bool, bool, int]:
        old = by_number[pair[1]]
        whole = votes[pair] >= len(derived[pair[0]].findings) and not old.cleared
        decided = _STANDING[old.choice] if whole else 0
        return decided, votes[pair] + exact[pair], not old.cleared, old.was_confirmed, -old.number

    identities, taken = [Identity()] * len(derived), set[int]()
    for index, number in sorted(votes, key=strength, reverse=True):
        if identities[index].number is not None:
            continue
        if number not in taken:
            identities[index] = Identity(number)
            taken.add(number)
        elif identities[index] == Identity() and 2 * votes[index, number] > len(
            derived[index].findings
        ):
            identities[index] = Identity(split_from=number)
    return identities


def _metric_name(finding: Finding) -> str | None:
    return finding.metric.name if finding.metric else None


def _distance(was: StoredFinding, finding: Finding) -> tuple[timedelta, bool, bool]:
    """Two runs can have one start time, and two of a benchmark's times can step in one run."""
    apart = abs(finding.first_bad_at - was.began.first)
    return apart, finding.first_bad_run != was.first_bad_run, _metric_name(finding) != was.metric


def _is_same(was: StoredFinding, finding: Finding, onset: Onset, lenient: bool) -> bool:
    """A blip that was cleared is not the regression that comes a night or two after it."""
    if was.began.overlaps(onset.likely):
        return True
    # A run that was imported late, or restored, turns out to be the first bad one.
    if was.last_good_at < finding.first_bad_at <= was.began.first:
        return True
    between = Period(finding.last_good_at, finding.first_bad_at)
    return lenient and (was.began.overlaps(onset.near) or was.began.overlaps(between))
