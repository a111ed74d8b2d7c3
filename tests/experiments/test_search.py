import math
import random

import pytest

from opwatch.model.experiment import Candidate
from opwatch.model.result import Status
from tests.experiments.made_up import bisect, line, paired

STEP = math.log(1.2)


def timed(level, noise=0.01, seed=0, lie_at=None):
    """`level(name, commit)` is the true logarithm. Probe number `lie_at` says the opposite."""
    rng, probes = random.Random(seed), []

    def measure(name, before, after, pairs):
        change = level(name, after) - level(name, before)
        if pairs == 1:
            change = STEP - change if len(probes) == lie_at else change
            probes.append(after)
        return paired([rng.gauss(change, noise) for _ in range(pairs)], name)

    return measure


def step_at(culprit):
    return lambda name, commit: STEP * (int(commit[1:]) >= culprit)


def ends(culprit):
    return culprit.verdict, culprit.last_good.id, culprit.first_bad.id


def test_every_place_among_64_is_found_in_seven_probes_and_a_confirmation():
    for place in range(1, 65):
        (culprit,), trials = bisect(line(64), timed(step_at(place), seed=place))
        assert ends(culprit) == ("found", f"c{place - 1}", f"c{place}")
        assert culprit.difference.change == pytest.approx(0.2, abs=0.02)
        assert len(trials) <= 9


@pytest.mark.parametrize("lie_at", range(6))
@pytest.mark.parametrize("place", [1, 23, 64])
def test_a_wrong_turn_is_borne(place, lie_at):
    (culprit,), _ = bisect(line(64), timed(step_at(place), lie_at=lie_at))
    assert ends(culprit) == ("found", f"c{place - 1}", f"c{place}")


def test_neighbouring_ends_need_no_further_trial():
    (culprit,), trials = bisect(line(1), timed(step_at(1)))
    assert (ends(culprit), len(trials)) == (("found", "c0", "c1"), 1)


def test_a_long_stretch_that_does_not_build_is_stepped_around():
    broken = {f"c{n}" for n in range(20, 45)}
    (culprit,), trials = bisect(line(64), timed(step_at(50)), unbuildable=broken)
    assert ends(culprit) == ("found", "c49", "c50")
    assert sum(bool(trial.unusable) for trial in trials) <= 6


@pytest.mark.parametrize("place", [30, 31, 33])
def test_a_culprit_beside_what_does_not_build_gives_a_range(place):
    (culprit,), _ = bisect(line(64), timed(step_at(place)), unbuildable={"c30", "c31", "c32"})
    assert ends(culprit) == ("range", "c29", "c33")
    assert "one of 4" in culprit.note


@pytest.mark.parametrize(
    ("slow", "expected"),
    [
        ({"b2", "b3", "merge", "tip"}, ("b1", "b2")),
        ({"b1", "b2", "b3", "merge", "tip"}, ("older", "b1")),
        ({"m2", "merge", "tip"}, ("m1", "m2")),
        ({"merge", "tip"}, ("m2", "merge")),
    ],
)
def test_merges_are_followed(slow, expected):
    parents = {"good": ["older"], "m1": ["good"], "m2": ["m1"], "b1": ["older"], "b2": ["b1"]}
    parents |= {"b3": ["b2"], "merge": ["m2", "b3"], "tip": ["merge"]}
    graph = [Candidate(name, name, tuple(own)) for name, own in parents.items()]
    (culprit,), _ = bisect(graph, timed(lambda name, commit: STEP * (commit in slow)))
    assert ends(culprit) == ("found", *expected)


def test_each_benchmark_gets_its_own_culprit_and_they_share_probes():
    places = {"a": 10, "b": 10, "c": 50}
    measure = timed(lambda name, commit: step_at(places[name])(name, commit))
    culprits, trials = bisect(line(64), measure, names=list(places))
    assert [each.first_bad.id for each in culprits] == ["c10", "c10", "c50"]
    assert len(trials) == 1 + 11 + 2


def test_of_two_like_steps_the_first_is_found_and_the_other_is_told_of():
    twice = lambda name, commit: step_at(9)(name, commit) + step_at(40)(name, commit)  # noqa: E731
    (culprit,), _ = bisect(line(64), timed(twice))
    assert ends(culprit) == ("found", "c8", "c9")
    assert "not the only step" in culprit.note


def test_a_creep_is_blamed_on_no_commit():
    (culprit,), _ = bisect(line(64), timed(lambda name, commit: 0.005 * int(commit[1:])))
    assert ends(culprit) == ("range", "c0", "c64")


def test_a_breakage_is_bisected():
    def measure(name, before, after, pairs):
        old, new = (Status.WRONG if int(c[1:]) >= 17 else Status.OK for c in (before, after))
        return paired([0] * pairs, status_before=old, status_after=new)

    (culprit,), _ = bisect(line(64), measure)
    assert (ends(culprit), culprit.difference.verdict) == (("found", "c16", "c17"), "broken")


def test_a_good_end_that_stops_working_ends_the_search():
    def measure(name, before, after, pairs):
        return paired([STEP] * 8) if after == "c64" else paired([], status_before=Status.FAILED)

    (culprit,), _ = bisect(line(64), measure)
    assert ends(culprit) == ("range", "c0", "c64")
