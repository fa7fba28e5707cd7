"""What earlier releases left behind: their commits, their results and decisions, and their pickled models."""

import csv
import hashlib
from pathlib import Path

import git
import pytest
import torch
from torch import nn

import convkit
from tests.fixtures.sandbox import CHECKOUT, Sandbox

RELEASE, SECOND_RELEASE = "fbab4d7", "c0b44b6"
FIRST, MIDWAY = "68d9b54", "83f4d99"
CASE = "n1-c512-28x28-k512-3x3-s2-g32"
DECIDED = {
    "4d3666ec": "Split reductions",
    "faf9dcd9": "The same kernel ",
    "20fbc4fc": "About 1 µs of di",
    "65536114": "Probably page fa",
    "4abad38e": "Probably page fa",  # another machine's series, which the releases listed under the alert above
}
DECIDED_LATER = {"7fc7cdf2": "cuDNN's time for", "1120999f": "Only the count c", "1d366bbd": "Real, and undone"}


class Subclassed(nn.Conv2d):
    """The pickled model names this class."""


@pytest.fixture
def released(tmp_path):
    """Today's code on top of the releases' history."""
    try:
        commit = git.Repo(CHECKOUT).git.rev_parse("--verify", f"{SECOND_RELEASE}^{{commit}}")
    except git.GitError:
        pytest.skip("needs the project's whole history")
    box = Sandbox(tmp_path / "clone")
    box.repo.git.fetch(CHECKOUT, commit)
    box.repo.git.reset("--soft", commit)
    box.repo.git.commit("--message", "Today")
    return box


def published_points(box):
    box.run("asv", "publish").check_returncode()
    return (box.root / "html" / "results.csv").read_text().splitlines()


def test_todays_benchmarks_measure_old_commits(released):
    bench = f"'{CASE}'|Overhead.*tiny-cpu.*thnn|Backward.*'conv1d-n1-c128-64-k256-s1', 'auto'"
    done = released.run("asv", "run", f"--no-walk {FIRST} {MIDWAY} {RELEASE}", "--bench", bench)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = csv.DictReader(published_points(released))
    found = {(row["commit"][:7], row["series"], row["metric"]) for row in rows if row["value"]}
    series = [f"cpu/{CASE}/mkldnn", f"cpu/{CASE}/thnn", "overhead/tiny-cpu/thnn"]
    series += ["backward/conv1d-n1-c128-64-k256-s1/auto"]
    commits = (FIRST, MIDWAY, RELEASE)
    assert found == {(commit, name, metric) for commit in commits for name in series for metric in ("time", "ratio")}


@pytest.mark.parametrize(
    ("release", "count", "digest", "decided"),
    [  # of each release's own site
        (RELEASE, 20178, "9663ebfb2a2eeb6e", DECIDED),
        pytest.param(SECOND_RELEASE, 44169, "90f5a0787b9e5ee1", DECIDED | DECIDED_LATER, marks=pytest.mark.slow),
    ],
)
def test_a_releases_results_open_with_every_point_and_decision(released, release, count, digest, decided):
    released.repo.git.checkout(release, "--", "results", "triage.json")
    points = sorted(line.rsplit(",", 3)[0] for line in published_points(released)[1:])  # less the later columns
    assert len(points) == count
    assert hashlib.sha256("".join(f"{point}\n" for point in points).encode()).hexdigest().startswith(digest)

    alerts = released.json("regressions", "--all")["alerts"]
    slowdowns = [alert for alert in alerts if alert["findings"][0]["kind"] != "faster"]
    assert {alert["id"]: alert["triage"]["note"][:16] for alert in slowdowns if alert["triage"]} == decided
    missed = ["1d366bbd"] * (release == SECOND_RELEASE)  # GPU series whose step that release did not see
    assert [alert["id"] for alert in alerts if alert["open"]] == missed
    assert not released.repo.git.diff(release, "--", "results", "triage.json")


def test_a_pickled_frozen_model():
    stored = torch.load(Path(__file__).with_name("formats") / "frozen_model.pt", weights_only=False)
    model = stored["model"]
    assert isinstance(model[0], convkit.nn.Conv2d) and isinstance(model[-1], Subclassed)
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(model(stored["input"]), stored["output"])


@pytest.mark.parametrize("name", ["converted", "frozen"])
@pytest.mark.parametrize("file", ["models-2.pt", "models-3.pt"])
def test_later_releases_pickled_models(file, name):
    stored = torch.load(Path(__file__).with_name("formats") / file, weights_only=False)
    model = stored["models"][name]
    assert isinstance(model[0], convkit.nn.Conv2d)
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(model(stored["input"]), stored["output"])
        torch.testing.assert_close(convkit.revert(model)(stored["input"]), stored["output"])
