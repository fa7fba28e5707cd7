"""What earlier releases left behind: their commits, their results and decisions, and their pickled models."""

import csv
import hashlib
from pathlib import Path

import git
import pytest
import torch
from torch import nn

import convkit
from evaluation.sandbox import CHECKOUT, Sandbox

RELEASE = "fbab4d7"
FIRST, MIDWAY = "68d9b54", "83f4d99"
CASE = "n1-c512-28x28-k512-3x3-s2-g32"


class Subclassed(nn.Conv2d):
    """The pickled model names this class."""


@pytest.fixture
def released(tmp_path):
    """Today's code on top of the release's history, with the release's results and decisions."""
    try:
        commit = git.Repo(CHECKOUT).git.rev_parse("--verify", f"{RELEASE}^{{commit}}")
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


def test_the_releases_results_open_with_every_point_and_decision(released):
    released.repo.git.checkout(RELEASE, "--", "results", "triage.json")
    points = sorted(published_points(released)[1:])
    assert len(points) == 20178
    digest = hashlib.sha256("".join(f"{point}\n" for point in points).encode()).hexdigest()
    assert digest == "9663ebfb2a2eeb6ee7b1fc101bb99caf6d3bfb0db2890b3629333d45d218853d"  # of the release's own site

    alerts = released.json("regressions", "--all")["alerts"]
    decided = {alert["id"]: alert["triage"]["note"][:16] for alert in alerts if alert["triage"]}
    assert decided == {
        "4d3666ec": "Split reductions",
        "faf9dcd9": "The same kernel ",
        "20fbc4fc": "About 1 µs of di",
        "65536114": "Probably page fa",
    }
    assert not any(alert["open"] for alert in alerts)
    assert not released.repo.git.diff(RELEASE, "--", "results", "triage.json")


def test_a_pickled_frozen_model():
    stored = torch.load(Path(__file__).with_name("formats") / "frozen_model.pt", weights_only=False)
    model = stored["model"]
    assert isinstance(model[0], convkit.nn.Conv2d) and isinstance(model[-1], Subclassed)
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(model(stored["input"]), stored["output"])
