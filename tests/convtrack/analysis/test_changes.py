import math
import random
from itertools import pairwise

import pytest

from convkit.track import find_changes
from tests.fixtures.noise import NOISES, generated_rates, rates


def noisy(levels, deviation, seed=0):
    r = random.Random(seed)
    return [level * r.lognormvariate(0, deviation) for level in levels]


@pytest.mark.parametrize("deviation", [0, 0.005])
def test_steps_up_and_down(deviation):
    changes = find_changes(noisy([1] * 15 + [1.1] * 4 + [0.8] * 20, deviation))
    assert [change.index for change in changes] == [15, 19]
    assert [change.ratio for change in changes] == pytest.approx([1.1, 0.8 / 1.1], rel=0.01)


@pytest.mark.parametrize("deviation", [0, 0.004, 0.01])
def test_slow_drift_is_one_change(deviation):
    [change] = find_changes(noisy([1.005 ** min(20, max(0, n - 15)) for n in range(50)], deviation))
    assert change.drift
    assert 15 <= change.index <= 35
    assert change.ratio == pytest.approx(1.005**20, rel=0.02)


@pytest.mark.parametrize("place", [0, 1, 17, 38, 39])
def test_a_lone_outlier_is_ignored(place):
    values = noisy([1] * 40, 0.01)
    values[place] *= 5
    assert find_changes(values) == []


def test_gaps_keep_their_indices():
    [change] = find_changes([1, None, 1, 1, 1, math.nan, None, 2, 2, 0, 2, math.inf])
    assert (change.index, change.ratio) == (7, pytest.approx(2))


@pytest.mark.parametrize("values", [[], [1], [None] * 9, [3.0] * 50, [1] * 20 + [1.01] * 20])
def test_nothing_to_find(values):
    assert find_changes(values) == []


def test_each_series_is_judged_by_its_own_noise():
    levels = [1] * 20 + [1.04] * 20
    assert [change.index for change in find_changes(noisy(levels, 0.003))] == [20]
    assert sum(bool(find_changes(noisy([1] * 40, 0.1, seed))) for seed in range(100)) <= 3


def test_a_series_that_flips_between_levels_has_no_change_until_it_really_moves():
    flagged, found = generated_rates("30% of points 10% higher", 40)
    assert flagged <= 2 / 40 and found >= 0.85


@pytest.mark.parametrize("name", NOISES)
def test_steps_that_lie_close_together_in_noise_come_in_order_and_within_their_bounds(name):
    for seed in range(15):
        values = [noise * 1.3 ** (n // 6) for n, noise in enumerate(NOISES[name](random.Random(seed), 60))]
        changes = find_changes(values, strictness=0.1)
        assert changes and math.prod(change.ratio for change in changes) == pytest.approx(1.3**9, rel=0.3)
        assert all(before.index < after.index for before, after in pairwise(changes))
        assert all(change.first <= change.index <= change.last for change in changes)


def test_the_documented_rates_on_real_noise():
    found = rates(1000)
    assert found["clean flagged"] <= 0.008
    assert found["3%"] >= 0.8 and found["5%"] >= 0.96 and found["10%"] >= 0.995 and found["drift"] >= 0.96
