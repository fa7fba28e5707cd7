"""What is claimed of two commits, by each row of the evidence."""

import random

import pytest

from convbench.tracking import naming
from convtrack.analysis.evidence import Track, Trial, share_noise
from convtrack.report import wording
from convtrack.series import TIME, plain_series
from convtrack.store.history import Key, Point
from convtrack.verdict import Status, Verdict
from tests.fixtures.toy import ForkedToy

SERIES = naming.series_named("cpu/a/thnn")
TIMED = """
class Work:
    params = ["slowed", "sped", "steady"]
    rounds, warmup_time, number, repeat = 1, 0, 1, 3
    now = [0.0]  # a clock that only the work advances, so that a busy machine changes no verdict

    def timer(self):
        return self.now[0]

    def time_it(self, name):
        self.now[0] += toy.cost(name) / 1000
"""


def track(values, footprints, *trials, raw=False, contents=None, machine="here"):
    points = [Point(n, value, footprint=footprints[n].strip()) for n, value in enumerate(values)]
    key = Key("here", "env", *((plain_series("time_it"), TIME) if raw else (SERIES, naming.RATIO)))
    return Track(key, points, contents or range(len(values)), [trial(*t, machine=machine) for t in trials])


def trial(base, head, status, ratio, margin=0.01, machine="here"):
    return Trial(machine, "env", base, head, Verdict(SERIES, Status(status), ratio, ratio - margin, ratio + margin, 8))


def said(of, base=0, head=None, **options):
    return wording.word(of.between(base, len(of.points) - 1 if head is None else head, **options))


def test_equal_footprints_are_the_same_code_while_their_points_agree_and_missing_ones_equal_nothing():
    assert said(track([1, 1.2], "aa")) == said(track([1, 5, 1.1], "aba")) == "same code"
    assert said(track([1, 2, 1, 2, 1, 2], "aaaaaa", raw=True)) == "same code"
    assert said(track([1, 10], "aa")) == said(track([1, 1, 1, 3, 3], "aaaaa", raw=True)) == "slower, unconfirmed"
    assert said(track([1, 10], "  ")) == said(track([1, 10], "a ")) == "slower, unconfirmed"
    assert said(track([1, 10], "a ", contents=[7, 7])) == "suspected slower"  # no commit can explain it
    assert said(track([1, 1.1], "a ", contents=[7, 7])) == "same code"
    assert said(track([1, 10], "ab", contents=[7, 7])) == "slower, unconfirmed"  # a dependency changed


def test_the_points_of_one_footprint_are_pooled():
    assert said(track([1, 1.01, 0.99, 1, 1.01, 1.4], "aaabbb")) == "undecided"
    assert said(track([1, 1.01, 0.99, 1.4, 1.41, 1.39], "aaabbb")) == "slower, unconfirmed"


def test_an_interleaved_comparison_decides_on_its_own_machine_for_all_commits_of_that_code():
    values, codes = [1, 1, 1, 1], "aabb"
    assert said(track(values, codes, (1, 2, "slower", 1.04))) == "slower"
    assert said(track(values, codes, (1, 2, "slower", 1.04)), 3, 0) == "faster"
    assert said(track(values, codes, (1, 2, "slower", 1.04)), factor=1.1) == "same"
    assert said(track(values, codes, (1, 2, "slower", 1.04), machine="other")) == "undecided"
    assert said(track([1, 1, 2, 2], codes, (1, 2, "same", 1.0))) == "same"
    assert said(track([1, 1, 10, 10], codes, (1, 2, "same", 1.0))) == "suspected slower"
    assert said(track(values, codes, (1, 2, "bounded", 1.01, 0.03))) == "at most 4.0% slower"
    assert said(track([1, 1, 2, 2], codes, (1, 2, "undecided", 1.02, 0.05))) == "undecided"
    assert said(track([1, 1, 2, 2], codes, (1, 2, "undecided", 1.5, 0.6))) == "slower, unconfirmed"


def test_a_comparison_overrules_equal_footprints():
    assert said(track([1, 1, 1.1, 1.1], "aaaa", (1, 2, "slower", 1.1))) == "slower"
    assert said(track([1, 1, 1.1, 1.1], "aaaa", (1, 2, "slower", 1.1)), 2, 3) == "same code"


def test_a_confirmed_step_counts_within_a_longer_range_while_the_points_bear_it_out():
    assert said(track([1, 1, 1.05, 1.05], "abcd", (1, 2, "slower", 1.05))) == "slower"
    assert said(track([1, 1, 1.05, 1.0], "abcd", (1, 2, "slower", 1.05))) == "undecided"
    assert said(track([1, 1.05, 1], "abc", (0, 1, "slower", 1.05), (1, 2, "faster", 0.95))) == "same"


def test_stored_points_are_marked_only_beyond_the_factor_and_their_own_noise():
    r = random.Random(0)
    quiet, codes = [r.lognormvariate(0, 0.003) for _ in range(20)], "abcdefghijklmnopqrstu"
    assert [said(track([*quiet, last], codes)) for last in (1, 1.05, 1.12, 0.8)] == [
        "same",
        "suspected slower",
        "slower, unconfirmed",
        "faster, unconfirmed",
    ]
    assert said(track([*quiet, 1.05], codes), factor=1.03) == "slower, unconfirmed"
    flipping = [1, 2, 1, 2, 2, 1, 1, 2]
    assert said(track([*flipping, 2.6], "aaaaaaaab", raw=True)) != "slower, unconfirmed"
    assert said(track([*flipping, 15], "aaaaaaaab", raw=True)) == "slower, unconfirmed"


def test_spikes_in_two_series_warn_of_anothers():
    calm, spiky = track([1] * 9 + [1.3], "abcdefghij"), [track([1, peak, 1], "aaa") for peak in (1.5, 1.4)]
    share_noise([calm, spiky[0]])
    assert said(calm) == "slower, unconfirmed"
    share_noise([calm, *spiky])
    assert said(calm) == "suspected slower"


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    toy = ForkedToy(tmp_path_factory.mktemp("settled") / "project", TIMED, convtrack={"confirm_seconds": 60})
    toy.commit(sped=30)
    toy.commit(slowed=30)
    toy.write("README", "Only words")
    toy.repo.git.add("--all")
    toy.repo.git.commit("--message", "Words")
    done = toy.run("asv", "run", "HEAD~3..HEAD", CONVTRACK_CONFIRM_SECONDS="")
    assert done.returncode == 0, done.stdout + done.stderr
    return toy, done.stdout


def test_a_run_settles_slowdowns_and_improvements_and_says_how_long_that_takes(settled):
    toy, output = settled
    assert "Testing 3 suspects between 1 pair of commits, in about 9 s" in output
    assert output.splitlines()[-1].endswith("time: speed.Work.time_it('slowed')") and ", confirmed: " in output
    alerts = toy.json("regressions", "--all", "HEAD~2..HEAD")["alerts"]
    standing = [f for alert in alerts for f in alert["findings"] if f["state"] != "refuted"]
    gross = {(f["series"], f["kind"], f["state"]) for f in standing if not 0.5 < f["ratio"] < 2}
    assert gross == {
        ("speed.Work.time_it('slowed')", "slower", "confirmed"),
        ("speed.Work.time_it('sped')", "faster", "confirmed"),
    }
    assert toy.json("regressions", "HEAD~1..HEAD")["alerts"] == []


def test_compare_takes_asvs_flags(settled):
    def lines(*arguments):
        return settled[0].run("asv", "compare", *arguments).stdout.splitlines()

    def marks(*options):
        return [line[2] for line in lines("HEAD~2", "HEAD", "--factor", "2", *options) if "time_it" in line]

    assert (marks(), marks("--sort", "ratio"), marks("--split")) == (list("+- "), list("+ -"), list("- +"))
    assert marks("--only-changed") == list("+-") and marks("--factor", "100") == list("   ")
    assert lines("HEAD~1", "HEAD")[-1] == "3 same (3 with the same code), 0 slower, 0 faster, 0 undecided."


def test_the_limit_holds_and_says_what_it_left_out(tmp_path):
    toy = ForkedToy(tmp_path / "project", TIMED)
    for _ in range(2):
        toy.commit()
    done = toy.run("asv", "run", "ALL", CONVTRACK_CONFIRM_SECONDS="0.01")
    assert "6 suspects did not fit in 0.01 s" in done.stdout and not (toy.results / "checks").exists()
    assert "must be 0 or more" in toy.run("asv", "run", "ALL", CONVTRACK_CONFIRM_SECONDS="soon").stdout


@pytest.mark.slow
def test_a_stored_check_reaches_compare_and_the_alerts(tmp_path):
    toy = ForkedToy(tmp_path / "project", TIMED)
    toy.commit()
    toy.commit(slowed=30)
    assert toy.run("asv", "run", "HEAD~2..HEAD").returncode == 0
    assert "--store needs two commits" in toy.run("convtrack", "check", "HEAD~1", "--store").stderr
    assert toy.run("convtrack", "check", "HEAD~1", "HEAD", "--store", "--bench", "slowed").returncode == 1
    [row] = (line for line in toy.run("asv", "compare", "HEAD~1", "HEAD").stdout.splitlines() if "'slowed'" in line)
    assert "slower" in row and "unconfirmed" not in row
    assert [alert["state"] for alert in toy.json("regressions")["alerts"]] == ["confirmed"]
