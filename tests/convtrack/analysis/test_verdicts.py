import math
import random

import pytest

from convtrack.analysis.verdicts import Pair, judge, log_ratios_of


def pairs(percent, deviation, count, seed=0):
    r = random.Random(seed)
    return [r.gauss(math.log1p(percent / 100), deviation) for _ in range(count)]


@pytest.mark.parametrize(
    ("log_ratios", "status"),
    [
        (pairs(5, 0.01, 12), "slower"),
        (pairs(-5, 0.01, 12), "faster"),
        (pairs(0, 0.01, 12), "same"),
        (pairs(1, 0.001, 50), "same"),
        (pairs(0, 0.1, 6), "undecided"),
        (pairs(50, 0.001, 3), "undecided"),
        ([*pairs(0, 0.005, 11), 2.0], "same"),
    ],
)
def test_verdicts(log_ratios, status):
    assert judge("s", log_ratios, 0.02, 56).status == status


def test_looking_again_and_again_at_many_unchanged_series_rarely_flags_one():
    def flags(seed):
        values = pairs(0, 0.03, 20, seed)
        statuses = (judge("s", values[:count], 0.02, 56).status for count in range(4, 21))
        return next((status for status in statuses if status != "undecided"), "same") != "same"

    assert sum(map(flags, range(20 * 56))) <= 1


def test_a_very_noisy_series_does_not_become_a_change_by_being_looked_at_after_every_pair():
    def flags(seed):
        values = pairs(0, 1.0, 60, seed)
        return any(judge("s", values[:count], 0.02, 1).status == "slower" for count in range(4, 61))

    assert sum(map(flags, range(200))) <= 3


def test_a_disturbed_turn_is_passed_over_and_a_rare_slow_call_counts():
    calm, spiked = Pair.of([1] * 10, [1.0] * 10), Pair.of([1] * 10, [1.0] * 9 + [21])
    assert log_ratios_of([calm, spiked, calm]) == [0, 0, 0]
    assert log_ratios_of([spiked] * 3) == pytest.approx([math.log(3)] * 3)
    slight = Pair.of([1] * 10, [1.0] * 9 + [1.5])
    assert log_ratios_of([slight] * 3) == pytest.approx([math.log(1.05)] * 3)
