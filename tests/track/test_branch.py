"""The results branch, against a real remote that rejects pushes to main."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convtrack.repository import Repository, TrackError
from convtrack.store import branch, comparisons, history
from evaluation.sandbox import CHECKOUT


@pytest.fixture
def remote(box, tmp_path):
    remote = box.repo.clone(tmp_path / "remote.git", bare=True)
    hook(remote, '[ "$1" != refs/heads/main ]')
    return remote


def hook(remote, test):
    path = Path(remote.git_dir, "hooks", "update")
    path.write_text(f"#!/bin/sh\n{test}\n")
    path.chmod(0o755)


def clone(remote, folder, **results):
    repository = Repository(remote.clone(folder).working_dir)
    for name, text in results.items():
        write(repository, name, text)
    return repository


def write(repository, name, text):
    (repository.results / name).mkdir(parents=True, exist_ok=True)
    (repository.results / name / "a result.json").write_text(text)


def read(repository):
    return {path.parent.name: path.read_text() for path in repository.results.glob("*/*.json")}


def test_machines_that_push_at_once_all_land(remote, tmp_path):
    main = remote.commit("main")
    machines = [clone(remote, tmp_path / name, **{name: name}) for name in "abc"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda machine: branch.push(machine, "origin"), machines)) == [1, 1, 1]
    fresh = clone(remote, tmp_path / "fresh")
    assert branch.fetch(fresh, "origin") == (3, [])
    assert read(fresh) == {"a": "a", "b": "b", "c": "c"}
    assert remote.commit("main") == main
    assert not machines[0].git.diff("--cached")


def test_a_stale_copy_is_not_pushed_back_and_local_work_is_not_overwritten(remote, tmp_path):
    one, two = clone(remote, tmp_path / "one", a="1"), clone(remote, tmp_path / "two")
    assert branch.fetch(two, "origin") == (0, [])
    branch.push(one, "origin")
    branch.fetch(two, "origin")
    write(one, "a", "2")
    branch.push(one, "origin")
    assert branch.push(two, "origin") == 0

    write(two, "a", "mine")
    assert branch.fetch(two, "origin") == (0, ["a/a result.json"])
    assert read(two) == {"a": "mine"}


def test_a_refused_push_says_so(remote, tmp_path):
    hook(remote, "false")
    with pytest.raises(TrackError, match="still in results/"):
        branch.push(clone(remote, tmp_path / "one", a="1"), "origin")


def test_the_workflows_own_commands_on_two_machines_at_once(box, remote, tmp_path):
    """Its nightly is cut down to one series."""
    workflow = (CHECKOUT / ".github/workflows/measure.yml").read_text()
    script = "\n".join(re.findall(r"^\s+run: (.*)", workflow, re.MULTILINE))
    script = script.replace("convkit nightly", "convkit nightly --bench tiny-cpu/thnn")

    def night(name):
        root = remote.clone(tmp_path / name).working_dir
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        settings = {"CAP": "1", "GITHUB_STEP_SUMMARY": f"{root}.md", "CONVKIT_MACHINE": name, "PATH": path}
        subprocess.run(["bash", "-ec", script], cwd=root, env=os.environ | settings, check=True)
        return Path(f"{root}.md").read_text()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(night, ["one", "two"])) == ["No open alerts.\n"] * 2
    fresh = clone(remote, tmp_path / "fresh")
    branch.fetch(fresh, "origin")
    assert history.load(fresh).machines.keys() == comparisons.last_reports(fresh, []).keys() == {"one", "two"}
