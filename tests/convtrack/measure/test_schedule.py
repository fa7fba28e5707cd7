"""Each rule of the scheduler, and what they come to on generated pairs."""

import math
import random
from dataclasses import replace

import pytest

from convtrack.analysis.verdicts import judge
from convtrack.measure.schedule import Standing, conclude, next_round, pair_seconds, seconds_left, wants_pair
from convtrack.verdict import Status, Verdict


def standing(percent=0, margin=1, pairs=6, status="undecided", screened=False, **others):
    numbers = (1 + value / 100 for value in (percent, percent - margin, percent + margin))
    return Standing(Verdict("s", Status(status), *numbers, pairs, screened=screened), 0.02, **others)


@pytest.mark.parametrize(
    ("found", "end"),
    [
        (standing(status="same"), "same"),
        (standing(1, 3), "bounded"),
        (standing(1, 3, pairs=3), None),  # too few to believe
        (standing(1, 7), None),  # a few more pairs would come closer
        (standing(1, 7, pairs=12), "bounded"),
        (standing(1, 11, pairs=50), None),  # 10% is not ruled out
        (standing(3, 2, pairs=30), None),  # its estimate is over the threshold
        (standing(3, 2, pairs=40), None),  # and it has time left
        (standing(3, 2, pairs=40, spent=120), "bounded"),
        (standing(-3, 2, pairs=40), "bounded"),
        (standing(6, 2, pairs=40), None),  # all but shown
        (standing(-6, 3), None),  # a gain is confirmed too
        (standing(-30, 35, pairs=20), None),  # a wide interval that ends under the bound by luck
        (standing(1, 3, expected=1.06), None),  # half of what its points suggest is not ruled out
        (standing(1, 3, expected=1.5), "bounded"),
        (standing(3, 20, pairs=2, screened=True), "bounded"),
        (standing(3, 30, pairs=2, screened=True), None),
        (standing(7, 10, pairs=2, screened=True), None),  # odd
        (standing(3, 0, pairs=2, screened=True), None),  # small, but sure
        (standing(1, 30, pairs=40, spent=120), "undecided"),
        (standing(1, 30, pairs=8, spent=600), "undecided"),
        (standing(1, 30, pairs=7, spent=6000), None),  # a slow benchmark still gets a few pairs
        (standing(100, pairs=4, status="slower"), "slower"),
        (standing(11, pairs=9, status="slower"), None),  # a few pairs can agree by chance
        (standing(11, pairs=10, status="slower"), "slower"),
        (standing(-5, pairs=10, status="faster"), None),
        (standing(5, pairs=4, status="slower", steady=True), "slower"),
    ],
)
def test_when_a_series_has_had_enough(found, end):
    assert (None if wants_pair(found) else conclude(found).status) == end


def test_a_limit_leaves_open_what_seems_slower():
    assert [conclude(standing(percent, 4)).status for percent in (1, 3)] == ["bounded", "undecided"]


def test_a_screen_is_brief_and_pairs_get_longer_for_a_series_that_needs_many():
    found = [standing(pairs=1, screened=True), *(standing(pairs=count) for count in (1, 8, 100))]
    assert list(map(pair_seconds, found)) == [0.05, 0.15, 0.3, 0.6]


def test_gross_changes_come_first_then_changed_code_and_then_the_screen():
    screen, done, changed = standing(0, 40, screened=True), standing(status="same"), standing(1, 20)
    odd, gross = standing(9, 20, screened=True), standing(300, 400)
    assert next_round([screen, done, changed, odd, gross]) == [4]
    assert next_round([screen, done, changed, odd]) == [3, 2, 0]
    assert next_round([screen] * 50 + [changed] * 20) == list(range(50, 70))
    assert len(next_round([screen] * 50)) == 50
    assert next_round([done]) == [] and seconds_left([done]) == 0
    assert seconds_left([standing(0, 40, pairs=1, screened=True, spent=2)] * 10) == 20


def test_under_a_limit_only_as_many_go_on_as_can_be_finished():
    begun = [standing(1, 20, pairs=1, pair_cost=1, alone=True)] * 10
    waiting = [Standing(Verdict("s", Status.UNDECIDED), 0.02, alone=True)] * 10
    assert [len(next_round(waiting + begun, seconds)) for seconds in (0, 11, 45, 1000)] == [1, 3, 12, 20]
    assert next_round(waiting + begun, 11, lanes=4) == [10, 11, 12]
    assert len(next_round([replace(each, alone=False) for each in begun], 11, lanes=2)) == 6


def sampled(count, percent, noise, screened=False):
    """The verdicts on `count` of 100 series that are all so many percent slower."""
    r, ends = random.Random(0), []
    for _ in range(count):
        now, pairs = Standing(Verdict("s", Status.UNDECIDED, screened=screened), 0.02), []
        while wants_pair(now):
            pairs.append(r.gauss(math.log1p(percent / 100), noise))
            now = Standing(replace(judge("s", pairs, 0.02, 100), screened=screened), 0.02, len(pairs))
        ends.append(conclude(now))
    return ends


@pytest.mark.parametrize(
    ("percent", "screened", "flagged", "most_pairs"),
    [(0, False, (0, 0), 9), (0, True, (0, 0), 3.5), (5, False, (94, 100), 35), (12, True, (98, 100), 14)],
)
def test_what_the_rules_come_to_among_100_series_with_3_percent_of_noise(percent, screened, flagged, most_pairs):
    ends = sampled(100, percent, 0.03, screened)
    assert flagged[0] <= sum(verdict.status.changed for verdict in ends) <= flagged[1]
    assert sum(verdict.pairs for verdict in ends) / 100 <= most_pairs


def test_a_small_slowdown_of_a_noisy_series_is_sampled_until_it_is_decided():
    assert sum(verdict.status.changed for verdict in sampled(50, 5, 0.07)) >= 35


@pytest.mark.slow
@pytest.mark.parametrize(
    ("percent", "noise", "screened"), [(5, 0.07, False), (10, 0.1, False), (2, 0.02, True), (10, 0.1, True)]
)
def test_a_stated_bound_holds_although_sampling_stops_once_it_is_low(percent, noise, screened):
    passed = [v for v in sampled(1000, percent, noise, screened) if v.status in (Status.SAME, Status.BOUNDED)]
    assert sum(verdict.high < 1 + percent / 100 for verdict in passed) <= 50
