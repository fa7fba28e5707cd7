"""A dependency's release is never a commit's fault. Real pip and a real index, with values that need no timing."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.fixtures.index import Dependent, Index

BENCHMARKS = "import dep\ndef track_cost(): return dep.cost() * toy.cost('it')"
SETTLING = {"CONVTRACK_CONFIRM_SECONDS": "600"}


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "an index")
    index.release("dep", "1.0")
    return index


@pytest.fixture
def toy(tmp_path, index):
    return Dependent(tmp_path / "a project", index, BENCHMARKS)


def check(toy, *arguments):
    done = toy.run("convtrack", "check", *arguments)
    return done.returncode, done.stdout + done.stderr


def night(toy, commits="HEAD^!", **environ):
    done = toy.run("asv", "run", commits, **SETTLING | environ)
    assert done.returncode in (0, 2), done.stdout + done.stderr
    return done.stdout


def test_a_releases_programs_and_the_folders_of_its_pth_files_are_the_ones_measured(tmp_path):
    index = Index(tmp_path / "index")
    for version, cost in (("1.0", 1), ("2.0", 4)):
        program = {f"dep-{version}.data/scripts/tool": f"#!/bin/sh\necho {cost}\n"}
        index.release("dep", version, files=program | {"dep.pth": "more\n", "more/extra.py": f"COST = {cost}"})
    benchmarks = """
        import subprocess, extra
        def track_program(): return int(subprocess.check_output("tool"))
        def track_module(): return extra.COST
    """
    report = Dependent(tmp_path / "project", index, benchmarks).json("check", "--package", "dep", "1.0", "2.0")
    assert [(v["status"], v["ratio"]) for v in report["verdicts"]] == [("slower", 4)] * 2


def test_a_release_between_two_checks_does_not_fail_an_edit_of_the_readme(toy, index):
    assert check(toy)[0] == 0
    index.release("dep", "2.0", cost=3)
    toy.write("README.md", "Hello")
    status, output = check(toy)
    assert status == 0 and "The two sides differ in dep" in output, output


@pytest.mark.slow
@pytest.mark.parametrize("refreshes", [True, False])
def test_a_branch_that_needed_a_new_release_leaves_nothing_behind(tmp_path, index, refreshes):
    toy = Dependent(tmp_path / "project", index, BENCHMARKS, refreshes)
    toy.write("requires.txt", "dep<2")
    toy.commit()
    index.release("dep", "2.0", cost=3)
    toy.repo.git.checkout("-b", "newer")
    toy.write("requires.txt", "dep>=2")
    toy.commit()
    for again in (False, True):
        status, output = check(toy, "main", "newer", "--store")
        assert status == 1 and "also changes what is installed: dep 1.0 → 2.0" in output, output
        assert ("Creating" in output) != again
    toy.repo.git.checkout("main")
    toy.write("requires.txt", "dep")
    toy.commit()
    toy.write("README.md", "Hello")
    status, output = check(toy)
    assert status == 0 and "what is installed" not in output, output


@pytest.mark.slow
def test_a_slow_release_gets_the_alert_which_is_triaged_published_filed_and_fixed(toy, index, gh):
    night(toy)
    index.release("dep", "2.0", cost=3)
    toy.edit_readme()
    assert "dep-2.0, confirmed: 3.0× value: speed.track_cost, in dep 1.0 → 2.0" in night(toy)
    [alert] = toy.json("regressions", "--all")["alerts"]
    assert (alert["versions"], alert["commits"], alert["changed"]) == ({"dep": ["1.0", "2.0"]}, 0, [])
    assert toy.run("convtrack", *alert["command"].replace("'", "").split()[1:]).returncode == 1
    table = toy.run("asv", "compare", "HEAD~1", "HEAD").stdout
    assert "dep 1.0 → 2.0" in table and "1.00" not in table, table

    toy.run("asv", "publish").check_returncode()
    assert "dep 1.0 → 2.0" in (toy.folder / "site" / "index.html").read_text()
    for _ in range(2):
        toy.run("convtrack", "issues").check_returncode()
    assert [issue["title"] for issue in json.loads(gh.read_text())["issues"]] == [
        "3.0× value: speed.track_cost, in dep 1.0 → 2.0"
    ]
    for decision, status in (("accepted", 0), ("open", 1)):
        toy.run("convtrack", "triage", "dep-2.0", decision).check_returncode()
        assert toy.run("convtrack", "regressions").returncode == status

    index.release("dep", "2.1")
    toy.edit_readme()
    assert "No open alerts" in night(toy)
    assert "undone in dep 2.1" in toy.run("convtrack", "regressions", "--all").stdout
    assert "Closed issue" in toy.run("convtrack", "issues").stdout


@pytest.mark.slow
def test_one_indirect_release_is_named_among_others_and_beside_a_slow_commit(tmp_path):
    index = Index(tmp_path / "index")
    for name in ("inner", "second", "third", "engine"):
        index.release(name, "1.0")
    index.release("frame", "1.0", requires=("engine==1.0",))
    index.release("dep", "1.0", requires=("inner", "second", "third", "frame"))
    toy = Dependent(tmp_path / "project", index, BENCHMARKS + "\ndef track_own(): return toy.cost('own')")
    night(toy)
    for name, cost in (("inner", 1), ("second", 1.5), ("third", 1), ("engine", 2)):
        index.release(name, "1.1", cost)
    index.release("frame", "1.1", requires=("engine==1.1",))
    toy.commit()
    slow = toy.commit(own=2)
    night(toy, "HEAD~2..HEAD")
    assert {alert["id"]: alert["versions"] for alert in toy.json("regressions")["alerts"]} == {
        "second-1.1": {"second": ["1.0", "1.1"]},
        "frame-1.1": {"frame": ["1.0", "1.1"], "engine": ["1.0", "1.1"]},
        slow[:8]: {},
    }


@pytest.mark.slow
def test_an_untested_release_is_suspected_and_bisect_narrows_it_to_the_one_that_broke(toy, index):
    night(toy)
    index.release("dep", "1.1")
    for version in ("1.2", "1.3"):
        index.release("dep", version, code="del cost")
    toy.edit_readme()
    night(toy, CONVTRACK_CONFIRM_SECONDS="0")
    [alert] = toy.json("regressions")["alerts"]
    assert (alert["id"], alert["state"], alert["findings"][0]["kind"]) == ("dep-1.3", "suspected", "failed")
    [alert] = toy.json("bisect", "dep-1.3")["alerts"]
    assert (alert["versions"], alert["state"]) == ({"dep": ["1.1", "1.2"]}, "confirmed")


@pytest.mark.slow
def test_bisect_passes_over_the_releases_that_cannot_be_judged(toy, index):
    index.release("dep", "1.1", yanked=True)
    index.release("dep", "1.2")
    index.release("dep", "1.3", code="raise ImportError('a bad release')")
    index.release("dep", "1.4").write_text("no wheel")
    index.release("dep", "1.5", cost=2)
    done = toy.run("convtrack", "bisect", "--package", "Dep", "1", "1.5")
    assert done.returncode == 1 and "dep 1.2 → dep 1.5" in done.stdout, done.stderr
    assert "The first slow release of dep is 1.5, or one passed over: 1.3, 1.4." in done.stdout
    for reason in ("1.1: passed over (it is yanked)", "a bad release", "1.4: passed over (dep 1.4 does not install"):
        assert reason in done.stderr
    again = toy.run("convtrack", "check", "--package", "dep", "1.2", "1.0")
    assert again.returncode == 0 and "Downloading" not in again.stderr, again.stderr

    for arguments, cause in (
        (("nothing", "1", "2"), "pip finds no package nothing"),
        (("dep", "1.0", "9"), "dep has no release 9; the nearest are 1.4, 1.5"),
    ):
        done = toy.run("convtrack", "bisect", "--package", *arguments)
        assert done.returncode == 2 and done.stderr.startswith(f"convtrack: {cause}") and done.stderr.count("\n") == 1


@pytest.mark.slow
def test_a_slow_release_is_explained_by_the_function_that_took_the_time(tmp_path, index):
    index.release("dep", "2.0", cost=2)
    toy = Dependent(tmp_path / "project", index, "import dep\ndef time_it(): dep.work()")
    [verdict] = toy.json("check", "--package", "dep", "1.0", "2.0")["verdicts"]
    assert (verdict["status"], verdict["functions"][0]["name"]) == ("slower", "dep/__init__.py: work")


def test_two_interpreters_need_only_the_project(toy, index, tmp_path):
    pythons = []
    for version, cost in (("1.1", 1), ("2.0", 3)):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / version], check=True)
        [site] = (tmp_path / version).glob("lib/*/site-packages")
        shutil.unpack_archive(index.release("dep", version, cost), site, "zip")
        shutil.copytree(toy.root / "sources", site / "toy")
        (site / "asv_runner.py").write_text("raise ImportError('a version that we have never met')")
        pythons.append(f"../../{version}/bin/python")
    status, output = check(toy, "--python", *pythons)
    assert status == 1 and "What differs: dep 1.1 → 2.0." in output, output
    assert check(toy, "--python", pythons[0], "nowhere") == (2, "convtrack: there is no interpreter nowhere\n")


@pytest.mark.slow
def test_two_entries_of_the_matrix(toy):
    toy.configure(matrix={"env_nobuild": {"FACTOR": ["1", "2"]}})
    toy.write("perf/suite/speed.py", "import os\ndef track_it(): return int(os.environ['FACTOR'])")
    old, new = (f"offline-py{sys.version_info[0]}.{sys.version_info[1]}-FACTOR{factor}" for factor in (1, 2))
    status, output = check(toy, "--environments", old, new)
    assert status == 1 and f"environment {old} → environment {new}" in output, output
    status, output = check(toy, "--environments", old, "other")
    assert status == 2 and f"those of asv.conf.json are: {old}, {new}" in output and "Building" not in output


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_install_leaves_nothing(toy, index, ending):
    index.release("dep", "2.0")
    with toy.start("convtrack", "check", "--package", "dep", "1.0", "2.0") as process:
        while not list(toy.folder.glob("env/releases/*/.convtrack-scratch-*/pip-*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode not in (0, 1) and not list(toy.folder.glob("env/releases/*/.*"))
    assert check(toy, "--package", "dep", "1.0", "2.0")[0] == 0
