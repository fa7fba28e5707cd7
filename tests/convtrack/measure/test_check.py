"""`convkit check` on real commits. The slowdowns are gross, so that no test depends on the machine's noise."""

import json

import pytest

from convtrack.measure import check
from convtrack.project import Project

CASE = "cpu/n1-c512-28x28-k512-3x3-s2-g32"
OTHER = "cpu/n1-c256-28x28-k256-3x3-s1-g32"
THIRD = "cpu/n1-c512-14x14-k512-3x3-s1-g32"


def statuses(box, pattern):
    project = Project.find(box.root)
    with check.checker(project) as checker:
        report = checker.check(project.repository.resolve("HEAD"), None, checker.select(pattern), 0.5)
    return {verdict.series.name: verdict for verdict in report.verdicts}


def test_uncommitted_edits_are_compared_and_left_alone(box):
    box.repo.git.switch("--create", "feature")
    box.commit("On the branch")
    box.on_series(f"{CASE}/mkldnn", 'for _ in range(3): y = convolution(x, w, bias, stride, *options, backend="thnn")')
    (box.root / "staged.txt").write_text("staged")
    box.repo.git.add("staged.txt")
    before = {path: path.read_bytes() for path in box.root.rglob("*") if path.is_file()}

    done = box.run(
        "convkit", "check", "--bench", CASE, "--threshold", "50%", "--format", "json", PYTHONDONTWRITEBYTECODE="1"
    )
    report = json.loads(done.stdout)
    slower, same = report["verdicts"]
    assert done.returncode == 1
    assert report["base"] == box.repo.commit("main").hexsha
    assert (slower["series"], slower["status"]) == (f"{CASE}/mkldnn", "slower") and same["high"] <= 1.5
    assert 1.5 < slower["low"] <= slower["ratio"] <= slower["high"]
    assert "slow_conv2d" in slower["differences"]["kernels"][1]
    assert [function for function in slower["functions"] if "thnn" in function["name"]]
    assert "convkit/__init__.py" in report["files"]
    assert {path: path.read_bytes() for path in box.root.rglob("*") if path.is_file()} == before


def test_each_kind_of_breakage_costs_only_its_own_case(box):
    box.on_series(f"{CASE}/mkldnn", "y = y + 0.01")
    box.on_series(f"{CASE}/thnn", 'raise UnsupportedError("not today")')
    box.on_series(f"{OTHER}/mkldnn", '__import__("ctypes").string_at(0)')
    box.on_series(f"{OTHER}/thnn", 'raise KeyError("oops")')
    found = statuses(box, f"{CASE}|{OTHER}|{THIRD}/mkldnn")
    assert {name: (v.status.replace("bounded", "same"), v.detail[:12]) for name, v in found.items()} == {
        f"{CASE}/mkldnn": ("wrong", "the result's"),
        f"{CASE}/thnn": ("no longer supported", "not today"),
        f"{OTHER}/mkldnn": ("failed", "the measurin"),
        f"{OTHER}/thnn": ("failed", "KeyError: 'o"),
        f"{THIRD}/mkldnn": ("same", ""),
    }


def test_a_workload_file_takes_the_place_of_the_suites(box):
    (box.root / "layers.csv").write_text("name,x,w\nmine,1x8x9x9,8x8x3x3\n")
    verdicts = box.json("check", "--workloads", "layers.csv", "--seconds", "0", "--bench", "cpu|gpu")["verdicts"]
    assert {v["series"] for v in verdicts if v["series"].startswith("cpu")} == {"cpu/mine/mkldnn", "cpu/mine/thnn"}
    assert {v["series"].split("/")[1] for v in verdicts} == {"mine"}


@pytest.mark.slow
def test_an_installed_convkit_never_stands_in_for_the_commit(box):
    (box.root / "convkit" / "describe.py").unlink()
    [verdict] = statuses(box, f"{CASE}/thnn").values()
    assert verdict.status == "failed"
    assert "convkit.describe" in verdict.detail


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nope"], "there is no commit nope"),
        (["--bench", "("], "not a regular expression"),
        (["--workloads", "missing.json"], "No such file"),
    ],
)
def test_what_cannot_run_exits_2_with_one_line(box, args, message):
    done = box.run("convkit", "check", *args)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
