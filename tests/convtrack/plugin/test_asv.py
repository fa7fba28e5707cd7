"""Real asv on a real repository, from a gross slowdown to the published site."""

import json
import platform
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock

from convbench.timing import versions
from convtrack.analysis.overview import Analysis
from convtrack.project import Project
from convtrack.store import history
from tests.fixtures.sandbox import HERE, Sandbox

CASE = "n1-c512-28x28-k512-3x3-s2-g32"
SLOWED = f"cpu/{CASE}/thnn"
BENCH = ("--bench", f"{CASE}|stride2-bf16|n25-c3")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Measured on a detached HEAD with no local main, as in a pull request's checkout."""
    box = Sandbox(tmp_path_factory.mktemp("asv") / "a clone")
    box.repo.create_remote("origin", "https://token@github.com/someone/fork.git")
    commits = [box.commit("Fine"), box.commit("Fine too")]
    box.slow_down(SLOWED, 10)
    commits += [box.commit("Ten times slower"), box.commit("Still slow")]
    box.repo.git.switch("--detach")
    box.repo.git.branch("-D", "main")
    run = box.run("asv", "run", "HEAD~4..HEAD", *BENCH, HOME=str(box.root.parent))
    assert run.returncode == 0, run.stdout + run.stderr
    return SimpleNamespace(box=box, commits=commits, output=run.stdout)


def result(measured, number):
    [path] = (measured.box.root / "results").glob(f"*/{measured.commits[number][:8]}-*.json")
    return path, json.loads(path.read_text())


def test_the_site_flags_that_case_and_that_commit(measured):
    box, guilty = measured.box, measured.commits[2]
    (box.root / "html").mkdir(exist_ok=True)
    (box.root / "html" / "CNAME").write_text("bench.example.com")
    assert box.run("asv", "publish").returncode == 0
    front = (box.root / "html" / "index.html").read_text()
    assert f'<article class="card alert" id="{guilty[:8]}">' in front
    assert SLOWED in front
    assert f'"https://github.com/someone/fork/commit/{guilty}"' in front
    assert "token" not in front
    assert {"CNAME", ".nojekyll", "explorer.html"} <= {path.name for path in (box.root / "html").iterdir()}

    revisions = json.loads((box.root / "html" / "index.json").read_text())["revision_to_hash"]
    listed = json.loads((box.root / "html" / "regressions.json").read_text())["regressions"]
    assert (f"conv.Cpu.track_ratio('{CASE}', 'thnn')", guilty) in [(r[0], revisions[str(r[-1][0][1])]) for r in listed]


def test_regressions_agrees_with_the_site(measured):
    done = measured.box.run("convkit", "regressions", "--format", "json")
    worst = json.loads(done.stdout)["alerts"][0]
    assert done.returncode == 1
    assert (worst["head"], worst["commits"], worst["findings"][0]["series"]) == (measured.commits[2], 1, SLOWED)


def test_compare_needs_no_machine_name_among_several(measured):
    other = measured.box.root / "results" / "other-machine"
    other.mkdir()
    (other / "machine.json").write_text(json.dumps({"machine": "other-machine", "version": 1}))
    done = measured.box.run("asv", "compare", "HEAD~2", "HEAD~1", "--only-changed", "--factor", "4", "--no-stats")
    assert done.returncode == 0
    assert f"time_conv('{CASE}', 'thnn')" in done.stdout
    assert "'mkldnn'" not in done.stdout


def test_names_hold_the_hardware_and_the_versions(measured):
    path, stored = result(measured, 0)
    assert path.parent.name == HERE != platform.node()
    assert platform.release() not in json.dumps(stored["params"])
    assert "ram" not in stored["params"]
    assert f"threads1-torch{torch.__version__}" in path.name
    assert stored["convkit"]["software"] == versions.software()
    assert not (measured.box.root.parent / ".asv-machine.json").exists()
    assert not list((measured.box.root / ".asv").rglob("torch"))


def test_absent_hardware_and_long_cases_are_not_failures(measured):
    tracks = history.load(Project.find(measured.box.root)).tracks
    assert {key.series.name for key in tracks if key.series.group == "cpu"} == {SLOWED, f"cpu/{CASE}/mkldnn"}
    assert any(key.series.on_gpu for key in tracks) == torch.cuda.is_available()
    assert "failed" not in measured.output


def test_samples_are_kept_and_plain_asv_reads_them(measured):
    path, _ = result(measured, 0)
    script = (
        "import sys; from asv.results import Results; r = Results.load(sys.argv[1]); key = 'conv.Cpu.time_conv';"
        "print(*(len(s) for s in r.get_result_samples(key, r.get_result_params(key)) if s))"
    )
    counts = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert len(counts) == 2
    assert all(4 <= int(count) <= 10 for count in counts)


def test_a_second_run_in_one_checkout_is_refused(measured):
    with FileLock(measured.box.root / ".asv" / "env" / "run.lock"):
        done = measured.box.run("asv", "run", "HEAD^!", *BENCH)
    assert done.returncode == 1
    assert "another asv run" in done.stdout


def test_a_failed_publish_leaves_the_last_site(box):
    (box.root / "html").mkdir()
    (box.root / "html" / "index.html").write_text("the last site")
    (box.root / "triage.json").write_text('{"format": 99}')
    done = box.run("asv", "publish")
    assert done.returncode == 1
    assert "triage.json has format 99" in done.stdout
    assert (box.root / "html" / "index.html").read_text() == "the last site"


def test_continuous_flags_a_wrong_answer_and_skips_a_missing_backend(box):
    box.append('\nfrom .backends import BACKENDS\ndel BACKENDS["mkldnn"]\n')
    box.commit("Before MKLDNN")
    box.on_series(SLOWED, "y = y * 1.01")
    box.commit("Wrong")
    assert box.run("asv", "continuous", "HEAD~1", "HEAD", "--bench", CASE).returncode != 0
    status = Analysis(Project.find(box.root))
    assert [(f.series.name, f.kind) for alert in status.open_alerts for f in alert.findings] == [(SLOWED, "wrong")]


def test_a_plain_class_gets_the_commit_under_test(box):
    (box.root / "benchmarks" / "mine.py").write_text(
        "import convkit\n"
        "class Mine:\n"
        "    params = [128, 224]\n"
        "    def track_level(self, size): return size * getattr(convkit, 'LEVEL', 1)\n"
        "def timeraw_import(): return 'import convkit; convkit.LEVEL'\n"
        "timeraw_import.rounds, timeraw_import.repeat, timeraw_import.warmup_time = 1, 1, 0\n"
        "timeraw_import.min_run_count = 1\n"
    )
    box.append("LEVEL = 10\n")
    guilty = box.commit("Ten times as much")
    box.restore()  # so that only the commit has it
    box.run("asv", "run", "HEAD~1^!", "--bench", "Mine").check_returncode()
    box.run("asv", "run", "HEAD^!", "--bench", "mine").check_returncode()
    [alert] = box.json("regressions")["alerts"]
    assert alert["head"] == guilty and alert["command"].startswith("convkit check")
    assert [f["series"] for f in alert["findings"]] == [f"mine.Mine.track_level({size})" for size in (128, 224)]


@pytest.mark.slow
def test_the_benchmarks_run_under_plain_asv_and_profile_the_call(box):
    config = json.loads((box.root / "asv.conf.json").read_text())
    plain = {key: value for key, value in config.items() if key != "plugins"}
    (box.root / "plain.json").write_text(json.dumps(plain))
    home = {"HOME": str(box.root.parent)}
    box.run("asv", "machine", "--yes", **home).check_returncode()
    bench = ("--bench", "Overhead.*'tiny-cpu', '(thnn|triton)'")
    done = box.run("asv", "run", "--config", "plain.json", "--python=same", *bench, **home)
    assert done.returncode == 0 and "failed" not in done.stdout, done.stdout
    assert re.search(r"tiny-cpu.*\ds", done.stdout.replace("μ", "").replace("m", ""))
    profile = box.run("asv", "profile", r"conv.Overhead.time_conv\('tiny-cpu', 'thnn'\)").stdout
    assert "(conv2d)" in profile and "thnn_conv2d" in profile


@pytest.mark.slow
def test_editing_the_timer_a_shape_or_a_comment_raises_nothing_and_loses_nothing(box):
    def edit(name, old, new):
        path = box.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def measure(message):
        box.commit(message)
        box.run("asv", "run", "HEAD^!", "--bench", f"ratio.*{CASE}.*thnn").check_returncode()

    measure("First")
    edit("benchmarks/conv.py", "    def time_conv", "    # a comment\n    def time_conv")
    edit("convbench/timing/clocks.py", '"""', '"""Edited. ')
    measure("Comments")
    edit("convbench/timing/benchmark.py", "[a / b for", "[3 * a / b for")
    edit("convbench/workloads/catalog.py", 'TIMING_VERSION = "', 'TIMING_VERSION = "new')
    measure("The timer")
    edit("convbench/workloads/suites/cpu_mkldnn_vs_thnn.json", f'"{CASE}", "x": [1,', f'"{CASE}", "x": [2,')
    edit(
        "convbench/workloads/suites/cpu_mkldnn_vs_thnn.json",
        "[\n",
        '[\n{"name": "new", "x": [1, 1, 4], "w": [1, 1, 2]},\n',
    )
    measure("The shapes")

    status = Analysis(Project.find(box.root))
    [points] = status.history.tracks.values()
    stamps = [point.stamp for point in points]
    assert stamps[0] == stamps[1] != stamps[2] != stamps[3]
    assert points[2].value > 2 * points[1].value
    assert [alert for alert in status.alerts if alert.findings[0].head > points[1].position] == []
