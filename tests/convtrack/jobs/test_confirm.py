"""Confirming, bisecting and the nightly, with real measurements of gross slowdowns."""

import re

import pytest

from convbench.tracking import naming
from convtrack.analysis.overview import Analysis
from convtrack.measure import builds
from convtrack.project import Project
from convtrack.store import comparisons
from convtrack.store.comparisons import Report
from convtrack.verdict import Status, Verdict
from tests.fixtures.generated import add_results
from tests.fixtures.sandbox import HERE
from tests.fixtures.toy import Toy

CASE = "n1-c512-28x28-k512-3x3-s2-g32"
SERIES = f"cpu/{CASE}/mkldnn"


def gross(box):
    """Alerts of over 2×: a busy machine may add small ones."""
    found = Analysis(Project.find(box.root)).alerts
    return [(a.head, a.commits, a.state) for a in found if (a.findings[0].ratio or 9) > 2]


@pytest.mark.slow
def test_bisect_names_the_commit_and_passes_over_one_that_does_not_import(box):
    commits = []
    for number in range(9):
        box.restore()
        box.slow_down(SERIES, 5 if number >= 6 else 1)
        box.append("\nraise ImportError('broken')\n" * (number == 4))
        commits.append(box.commit(f"Commit {number}"))
    box.run("asv", "run", f"--no-walk {commits[0]} HEAD", "--bench", f"ratio.*{CASE}.*mkldnn").check_returncode()
    assert gross(box) == [(commits[8], 8, "suspected")]

    done = box.run("convkit", "bisect")
    assert done.returncode == 1
    assert f"{commits[4][:8]}: passed over" in done.stderr
    assert gross(box) == [(commits[6], 1, "confirmed")]
    assert len(list((box.root / "results" / "checks").iterdir())) == 2


@pytest.mark.slow
def test_a_suspect_that_is_refuted_closes(box):
    commits = [box.commit(f"Commit {number}") for number in range(6)]
    here = HERE
    add_results(box, dict(enumerate(commits)), [CASE], lambda case, n: 3 if n == 5 else 1, machine=here, noise=0)
    for _ in range(2):  # on a very noisy machine the first try may be undecided
        box.run("convkit", "regressions", "--confirm")
        if gross(box) != [(commits[5], 1, "suspected")]:
            break
    assert gross(box) == [(commits[5], 1, "refuted")]


@pytest.mark.slow
def test_three_machines_in_rotation_raise_one_alert_and_see_it_fixed(box):
    def night(name):
        done = box.run("convkit", "nightly", "--cap", "1", "--bench", f"{CASE}.*mkldnn", CONVKIT_MACHINE=name)
        assert done.returncode in (0, 1), done.stderr

    night("first")
    box.commit("Fine")
    box.slow_down(SERIES, 5)
    guilty = box.commit("Slow")
    box.commit("Still slow")
    night("second")
    assert gross(box) == [(guilty, 1, "confirmed")]

    box.restore()
    box.commit("Fixed")
    night("third")
    assert gross(box) == [(guilty, 1, "fixed")]
    assert {path.stem for path in (box.root / "results" / "reports").iterdir()} == {"first", "second", "third"}


@pytest.mark.slow
def test_bisect_does_not_trust_two_stored_points_that_agree(box):
    commits = []
    for number in range(4):
        box.restore()
        box.slow_down(SERIES, 5 if number >= 2 else 1)
        commits.append(box.commit(f"Commit {number}"))
    add_results(box, {0: commits[0], 3: commits[3]}, [CASE], machine=HERE, noise=0)
    assert gross(box) == []
    assert box.run("convkit", "bisect", "--bench", "mkldnn").returncode == 1
    assert gross(box) == [(commits[2], 1, "confirmed")]


@pytest.mark.slow
def test_a_run_closes_an_old_alert_whose_fix_read_too_small(box):
    commits = []
    for factor in (1, 5, 1):
        box.restore()
        box.slow_down(SERIES, factor)
        commits.append(box.commit(f"{factor} times"))
    add_results(box, {0: commits[0], 1: commits[1]}, [CASE], machine=HERE, noise=0)
    project = Project.find(box.root)
    environment = builds.environments(project)[0].name
    for base, status, ratio in ((0, Status.SLOWER, 5.0), (1, Status.FASTER, 0.3)):
        verdict = Verdict(naming.series_named(SERIES), status, ratio, ratio * 0.7, ratio * 1.3, 4)
        comparisons.store(project, Report(*commits[base : base + 2], HERE, 0.02, [], [verdict], environment))
    assert gross(box) == [(commits[1], 1, "confirmed")]
    box.run("asv", "run", "HEAD^!", "--bench", SERIES, CONVTRACK_CONFIRM_SECONDS="30").check_returncode()
    assert gross(box) == [(commits[1], 1, "fixed")]


@pytest.mark.slow
def test_an_open_alert_is_tested_before_a_newer_gain(tmp_path):
    toy = Toy(tmp_path / "project", "def track_old(): return toy.cost('old')\ndef track_new(): return toy.cost('new')")
    guilty, _ = toy.commit(old=3), toy.commit(old=3, new=0.5)
    toy.run("asv", "run", "ALL").check_returncode()
    said = toy.run("convtrack", "regressions", "--confirm").stderr
    assert re.findall(r"Comparing \w+ with (\w+)", said)[0] == guilty[:8]
