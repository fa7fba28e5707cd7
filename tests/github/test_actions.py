"""The action, and the manual's workflows for another project, step by step."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
import yaml

from tests.fixtures.sandbox import CHECKOUT
from tests.fixtures.toy import Toy
from tests.github.runner import Runner

PYTHON = sysconfig.get_python_version()
_MANUAL = (CHECKOUT / "docs/tracking/ci.md").read_text().replace(": benchmarks\n", ": perf\n")
CHECK, NIGHTLY = (yaml.safe_load(text)["jobs"] for text in re.findall(r"```yaml\n(.*?)```", _MANUAL, re.DOTALL))


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path / "project", "def track_cost(): return toy.cost('it')\ndef track_other(): return 1")
    toy.remote = toy.repo.clone(tmp_path / "remote.git", bare=True).git_dir
    return toy


def check(toy, folder, environment=None, **inputs):
    toy.repo.git.push(toy.remote, "+HEAD:refs/pull/1/merge")
    checkout, action = CHECK["check"]["steps"]
    job = {"steps": [checkout, action | {"with": action["with"] | inputs}]}
    return Runner(folder, toy.remote, "refs/pull/1/merge", **environment or {}).run(job)


def test_the_action_fails_a_slower_pull_request_and_passes_another(toy, tmp_path):
    toy.commit(it=2)
    slower = check(toy, tmp_path / "one")
    assert slower.failed and "| more | speed.track\\_cost | 2.0× |" in slower.summary, slower.log
    assert (slower.uploads / "report").read_text() == slower.summary
    other = check(toy, tmp_path / "two", bench="other|$(touch x); 'a b'", artifact="")
    assert not other.failed and other.summary.startswith("**Nothing is slower."), other.log
    assert not (other.workspace / "x").exists() and not any(other.uploads.iterdir())


@pytest.mark.parametrize("upstream", ["remote.git", "upstream.git"])
def test_the_action_compares_the_checkout_where_the_config_names_a_url(toy, tmp_path, upstream):
    toy.configure(repo=(tmp_path / upstream).as_uri(), dvcs="git")
    toy.commit()
    toy.repo.clone(tmp_path / "upstream.git", bare=True)
    toy.commit(it=50)
    job = check(toy, tmp_path / "one")
    assert job.failed and "| more | speed.track\\_cost | 50.0× |" in job.summary, job.log


def test_a_check_that_cannot_run_fails_and_says_so(toy, tmp_path):
    job = check(toy, tmp_path / "one", config="nowhere/asv.conf.json")
    assert job.failed and "could not run" in job.summary and "nowhere/asv.conf.json" in job.log


@pytest.mark.slow
def test_two_nights_on_fresh_machines_end_in_an_issue_and_a_site(toy, gh, tmp_path):
    first = Runner(tmp_path / "monday", toy.remote).run(NIGHTLY["measure"])
    assert not first.failed and first.summary == "No open alerts.\n", first.log
    slow = toy.commit(it=2)
    toy.repo.git.push(toy.remote, "main")
    second = Runner(tmp_path / "tuesday", toy.remote).run(NIGHTLY["measure"])
    assert not second.failed and slow[:8] in second.summary, second.log
    assert "1 open alert" in (second.uploads / "github-pages/index.html").read_text()
    assert [issue["title"] for issue in json.loads(gh.read_text())["issues"]] == [
        f"2.0× value: speed.track_cost, in commit {slow[:8]}"
    ]
    assert toy.repo.git.ls_remote(toy.remote, "main").startswith(slow)


def test_a_gpu_job_fails_without_a_gpu(tmp_path):
    steps = yaml.safe_load((CHECKOUT / ".github/actions/setup/action.yml").read_text())["runs"]["steps"]
    guard = [step for step in steps if "gpu" in step.get("if", "")]
    for wanted in ("false", "true"):
        runner = Runner(tmp_path / wanted, None)
        runner.steps(guard, {"gpu": wanted}, runner.workspace)
        assert runner.failed == (wanted == "true" and not torch.cuda.is_available())
    runner = Runner(tmp_path / "no compiler", None, CC="none")
    runner.steps(guard, {"gpu": "true"}, runner.workspace)
    assert runner.failed and "\n::error::Triton needs a C compiler" in runner.log
    for path in (CHECKOUT / ".github/workflows").glob("*.yml"):
        for job in yaml.safe_load(path.read_text())["jobs"].values():
            if "self-hosted" in str(job.get("runs-on")):
                assert any("gpu" in step.get("with", {}) for step in job["steps"]), path.name


@pytest.mark.downloads
def test_the_action_installs_the_tracker_without_torch(tmp_path):
    runner = Runner(tmp_path, None, PATH=os.defpath, HOME=os.environ["HOME"])
    runner.run({"steps": [{"uses": "OWNER/convkit/.github/actions/convtrack@main"}, {"run": "convtrack check --help"}]})
    assert not runner.failed, runner.log
    installed = subprocess.check_output([runner.temp / "convtrack/bin/pip", "list"], text=True)
    assert "asv" in installed and "torch" not in installed


@pytest.mark.downloads
@pytest.mark.parametrize("kind", ["rattler", "uv", "conda"])
def test_the_action_makes_each_type_of_environment(toy, tmp_path, kind):
    if kind == "conda" and "CONDA" not in os.environ:
        pytest.skip("needs conda's folder in CONDA, as on GitHub's runners")
    toy.configure(plugins=[], environment_type=kind, conda_channels=["conda-forge"], pythons=[PYTHON])
    toy.commit()
    toy.commit(it=2)
    path = f"{Path(sys._base_executable).parent}{os.pathsep}{os.defpath}"
    job = check(toy, tmp_path / "one", {"PATH": path})
    assert "| more | speed.track\\_cost | 2.0× |" in job.summary and f"{kind}-py{PYTHON}" in job.log, job.log
