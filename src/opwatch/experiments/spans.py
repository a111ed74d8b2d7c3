"""What a bisection searches: the commits between two revisions, or a package's releases."""

from dataclasses import dataclass
from itertools import pairwise

from packaging.version import Version

from opwatch.experiments.side_names import Side
from opwatch.experiments.workspace import Workspace, blamed_on_side
from opwatch.model.errors import BadInput
from opwatch.model.experiment import Candidate
from opwatch.model.explanation import proper_name


@dataclass(frozen=True)
class Span:
    good: Side
    bad: Side
    package: str | None  # whose releases lie between the two; None for commits
    candidates: tuple[Candidate, ...]  # from the good end to the bad one

    def side(self, candidate: str) -> Side:
        ends = {self.candidates[0].id: self.good, self.candidates[-1].id: self.bad}
        return ends.get(candidate) or self.good.at(self.package, candidate)


def span_between(workspace: Workspace, good: Side, bad: Side, downward: bool = False) -> Span:
    """With `downward`, the bad release may be the older one, as after a downgrade."""
    if good == bad:
        raise BadInput(f"GOOD and BAD are both '{good}', so nothing lies between them.")
    if good.revision and bad.revision and good.at(None, bad.revision) == bad:
        return Span(good, bad, None, _commits(workspace, good, bad))
    for package, version in bad.releases.items():
        if package in good.releases and good.at(package, version) == bad:
            return Span(good, bad, package, _releases(workspace, good, bad, package, downward))
    raise BadInput(
        f"Cannot bisect from '{good}' to '{bad}'. Give two git: revisions, or two pip: releases "
        "of one package, with anything else the same on both sides."
    )


def _commits(workspace: Workspace, good: Side, bad: Side) -> tuple[Candidate, ...]:
    first, last = workspace.commit_of(good), workspace.commit_of(bad)
    if first == last:
        raise BadInput(f"'{good}' and '{bad}' are the same commit, {first[:7]}.")
    assert workspace.repository is not None
    with blamed_on_side(bad):
        candidates = workspace.repository.between(first, last)
    if len(candidates) == 1:
        raise _wrong_order(good, bad)
    return tuple(candidates)


def _releases(
    workspace: Workspace, good: Side, bad: Side, package: str, downward: bool
) -> tuple[Candidate, ...]:
    first, last = (Version(side.releases[package]) for side in (good, bad))
    if first == last:
        raise BadInput(f"'{good}' and '{bad}' are the same release.")
    if first > last and not downward:
        raise _wrong_order(good, bad)
    low, high = sorted((first, last))
    with blamed_on_side(good):
        offered = workspace.installer(good).releases(package, low, high)
    # A release's builds for other hardware, as 2.9.0+cu126 beside 2.9.0+cpu, are no steps of it.
    between = (v for v in offered if v.local in (None, first.local))
    by_public = {Version(version.public): version for version in (*between, first, last)}
    versions = [str(v) for v in sorted({first, last, *by_public.values()}, reverse=first > last)]
    return tuple(
        Candidate(version, f"{proper_name(package)} {version}", (parent,) if parent else ())
        for parent, version in pairwise(["", *versions])
    )


def _wrong_order(good: Side, bad: Side) -> BadInput:
    return BadInput(
        f"The ends are in the wrong order: '{bad}' comes before '{good}'. Give the older one first."
    )
