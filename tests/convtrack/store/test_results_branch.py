"""The results branch, against a real remote that rejects pushes to main."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convtrack.project import Project, TrackError
from convtrack.repository import IDENTITY
from convtrack.store import comparisons, history, results_branch
from tests.fixtures.sandbox import CHECKOUT, BareSandbox


@pytest.fixture
def remote(tmp_path):
    return remote_of(BareSandbox(tmp_path / "a clone"), tmp_path)


def remote_of(box, tmp_path):
    remote = box.repo.clone(tmp_path / "remote.git", bare=True)
    hook(remote, '[ "$1" != refs/heads/main ]')
    return remote


def hook(remote, test):
    path = Path(remote.git_dir, "hooks", "update")
    path.write_text(f"#!/bin/sh\n{test}\n")
    path.chmod(0o755)


def clone(remote, folder, **results):
    project = Project.find(remote.clone(folder).working_dir)
    for name, text in results.items():
        write(project, name, text)
    return project


def write(project, name, text):
    (project.results / name).mkdir(parents=True, exist_ok=True)
    (project.results / name / "a result.json").write_text(text)


def read(project):
    return {path.parent.name: path.read_text() for path in project.results.glob("*/*.json")}


def test_machines_that_push_at_once_all_land(remote, tmp_path):
    main = remote.commit("main")
    machines = [clone(remote, tmp_path / name, **{name: name}) for name in "abc"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda machine: results_branch.push(machine, "origin"), machines)) == [1, 1, 1]
    fresh = clone(remote, tmp_path / "fresh")
    assert results_branch.fetch(fresh, "origin") == (3, [])
    assert read(fresh) == {"a": "a", "b": "b", "c": "c"}
    assert remote.commit("main") == main
    assert not machines[0].repository.git.diff("--cached")


def test_a_stale_copy_is_not_pushed_back_and_local_work_is_not_overwritten(remote, tmp_path):
    one, two = clone(remote, tmp_path / "one", a="1"), clone(remote, tmp_path / "two")
    assert results_branch.fetch(two, "origin") == (0, [])
    results_branch.push(one, "origin")
    results_branch.fetch(two, "origin")
    write(one, "a", "2")
    results_branch.push(one, "origin")
    assert results_branch.push(two, "origin") == 0

    write(two, "a", "mine")
    assert results_branch.fetch(two, "origin") == (0, ["a/a result.json"])
    assert read(two) == {"a": "mine"}


def test_a_refused_push_says_so(remote, tmp_path):
    hook(remote, "false")
    with pytest.raises(TrackError, match="still in results/"):
        results_branch.push(clone(remote, tmp_path / "one", a="1"), "origin")


def test_what_main_has_corrected_or_deleted_stays_so(remote, tmp_path):
    project = clone(remote, tmp_path / "mine", a="stale", b="stale", c="kept")
    results_branch.push(project, "origin")
    git = project.repository.git
    git.update_environment(**IDENTITY)
    write(project, "a", "corrected")
    git.add("results/a", "results/b")
    git.commit("--message", "Correct one")
    git.rm("-r", "results/b")
    git.commit("--message", "Delete one")
    assert results_branch.push(project, "origin") == 0
    for each in (project, clone(project.repository.repo, tmp_path / "fresh")):
        results_branch.fetch(each, remote.git_dir)
        assert read(each) == {"a": "corrected", "c": "kept"}


def test_the_newer_list_of_benchmarks_wins(remote, tmp_path):
    """Main has a list, the nightly adds a benchmark to it, and another machine publishes."""
    author = clone(remote, tmp_path / "author", a="1")
    git = author.repository.git

    def commit_list(text, year):
        (author.results / "benchmarks.json").write_text(text)
        git.add("results")
        git.commit("--message", "List", env=IDENTITY | {"GIT_COMMITTER_DATE": f"{year}-01-01T00:00:00"})

    def published(name):
        pages = clone(author.repository.repo, tmp_path / name)
        results_branch.fetch(pages, remote.git_dir)
        return (pages.results / "benchmarks.json").read_text()

    commit_list("main's", 2001)
    nightly = clone(author.repository.repo, tmp_path / "nightly")
    (nightly.results / "benchmarks.json").write_text("the nightly's")
    assert results_branch.push(nightly, remote.git_dir) == 1
    assert published("one") == "the nightly's"
    commit_list("main's next", 2099)
    assert published("two") == "main's next"


@pytest.mark.slow
def test_the_workflows_own_commands_on_two_machines_at_once(box, tmp_path):
    """Its nightly is cut down to one series."""
    remote = remote_of(box, tmp_path)
    workflow = (CHECKOUT / ".github/workflows/measure.yml").read_text()
    script = "\n".join(re.findall(r"^\s+run: (convkit .*)", workflow, re.MULTILINE))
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
    results_branch.fetch(fresh, "origin")
    assert history.load(fresh).machines.keys() == comparisons.last_reports(fresh, []).keys() == {"one", "two"}
