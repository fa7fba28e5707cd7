import math
import random
from types import SimpleNamespace

import pytest

from convbench.tracking import naming
from convtrack.analysis.verdicts import chance_of_change, judge
from convtrack.cli.check import MAX_MARKDOWN_BYTES, render
from convtrack.cli.output import Format
from convtrack.measure.comparison import _Trial
from convtrack.measure.suite import Uses
from convtrack.series import plain_series
from convtrack.store.comparisons import Report, Status, Verdict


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


def report(verdicts, files=()):
    return Report("a" * 40, None, "a-machine", 0.02, list(files), verdicts)


def test_a_report_opens_with_what_was_not_measured():
    verdicts = [
        Verdict(plain_series("a"), Status.UNDECIDED, 1.01),
        Verdict(plain_series("b"), Status.NOT_MEASURED, detail="there is no GPU"),
    ]
    text = render(report(verdicts, ["convkit/backends/triton/rule.py"]), Format.MARKDOWN, ("convkit/backends/triton",))
    assert text.startswith("**Not measured: this change touches GPU code")
    assert "1 undecided" in text
    assert "same" not in text
    ran = [Verdict(naming.series_named("operators/a/triton"), Status.SAME, 1.0)]
    assert "GPU code" not in render(report(ran, ["convkit/backends/triton/a.py"]), Format.TEXT, ("convkit/backends",))


def test_markdown_keeps_text_as_text_and_fits_a_comment():
    hostile = "x|y <img src=x> [a](http://b) @team #1 `c`\n"
    text = render(
        report([Verdict(plain_series(f"{hostile}{n}"), Status.SAME, 1.0) for n in range(3000)]), Format.MARKDOWN
    )
    assert len(text.encode()) < MAX_MARKDOWN_BYTES + 200
    assert text.count("<details>") == text.count("</details>") == 1
    assert not [markup for markup in (" <img", " [a](", "@team", "#1", "x|y", "http://b") if markup in text]


def test_time_goes_to_a_steady_change_before_a_spike_or_noise():
    steady, once, spike, quiet = ([0.05, 0.06, 0.04], [0.1], [0.4, 0.0, 0.01], [0.01, -0.01])
    chances = [chance_of_change(pairs, 0.02, noise=0.015) for pairs in (steady, once, spike, quiet)]
    assert chances[0] > chances[1] > 0.5 > 0.01 > max(chances[2:])
    assert chance_of_change(once, 0.02, noise=0.1) < 0.1


@pytest.mark.parametrize(
    ("ratio", "count", "uses", "more"),
    [
        (1.11, 4, Uses.CORE, True),
        (0.9, 9, Uses.CORE, True),
        (1.11, 10, Uses.CORE, False),
        (2, 4, Uses.CORE, False),
        (1.11, 4, Uses.GPU, False),
    ],
)
def test_a_small_change_on_a_cpu_is_sampled_on(ratio, count, uses, more):
    series = plain_series("speed.time_work")
    verdict = judge(series, log_ratios := [math.log(ratio)] * count, 0.02, 1)
    assert verdict.status in ("slower", "faster")
    assert _Trial(SimpleNamespace(metric=SimpleNamespace(timed=True)), verdict, uses, log_ratios).open is more
