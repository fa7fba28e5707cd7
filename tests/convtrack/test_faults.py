"""What an unattended job meets sooner or later, with real processes."""

import json
import os
import resource
import subprocess
import sys

import git
import pytest

from convtrack.project import Project
from convtrack.store import history
from tests.fixtures.generated import add_results
from tests.fixtures.kills import kills

TINY = ("--bench", "Overhead.track_ratio.*tiny-cpu.*thnn")


def outcomes(root):
    tracks = history.load(Project.find(root)).tracks
    return {key.series.name: [point.outcome for point in points] for key, points in tracks.items()}


def asv_in(root, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "asv", *arguments], cwd=root, capture_output=True, text=True, **options
    )


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(box):
    assert sum(outcome["killed"] for outcome in kills(box, count=2, commits=2)) == 2


def test_a_disk_that_takes_no_more_leaves_every_file_whole(box):
    box.run("asv", "run", "HEAD^!", *TINY).check_returncode()
    before = {path: path.read_bytes() for path in (box.root / "results").rglob("*.json")}
    limit = max(map(len, before.values())) - 1
    full = asv_in(
        box.root, "run", "HEAD^!", *TINY, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit,) * 2)
    )
    assert full.returncode == 1 and "File too large" in full.stdout and "Traceback" not in full.stderr
    assert {path: path.read_bytes() for path in (box.root / "results").rglob("*") if path.is_file()} == before


def test_a_case_that_fails_for_a_full_disk_is_not_stored(box, tmp_path, request):
    (small := tmp_path / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", small], capture_output=True).returncode:
        pytest.skip("may not mount a file system")
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", small], check=True))
    box.on_series("overhead/tiny-cpu/thnn", f"__import__('pathlib').Path('{small}/cache').write_bytes(bytes(2**20))")
    box.commit("Writes to its cache")
    done = box.run("asv", "run", "HEAD^!", *TINY, CONVKIT_CACHE_DIR=str(small))
    assert done.returncode == 1 and "make room and run again" in done.stdout
    assert outcomes(box.root) == {}


@pytest.mark.slow
def test_a_bad_case_costs_that_case_and_a_bad_commit_that_commit(box):
    faults = {
        "cpu/n1-c512-4x4-k512-3x3-s1/mkldnn": "time.sleep(600)",
        "cpu/n1-c512-4x4-k512-3x3-s1/thnn": "import ctypes; ctypes.string_at(0)",
        "overhead/tiny-cpu/auto": "y.new_empty(2**50)",
        "overhead/tiny-cpu/mkldnn": "import os; os.kill(os.getpid(), 9)",  # as the kernel does when memory runs out
    }
    for name, action in faults.items():
        box.on_series(name, action)
    box.commit("Bad cases")
    box.append("\nraise ImportError('broken')\n")
    box.commit("Does not import")
    done = box.run("asv", "run", "HEAD~2..HEAD", "--bench", "ratio.*(c512-4x4|tiny-cpu)", CONVKIT_TIMEOUT="8")
    assert done.returncode == 2, done.stdout + done.stderr
    assert outcomes(box.root) == dict.fromkeys(faults, ["failed"] * 2) | {"overhead/tiny-cpu/thnn": ["ok", "failed"]}
    reported = box.run("convkit", "regressions", "--confirm", "--bench", "tiny-cpu/thnn")
    assert reported.returncode == 1 and "confirmed: fails" in reported.stdout and "broken" in reported.stdout


@pytest.mark.gpu
def test_a_poisoned_cuda_context_costs_one_case(box):
    box.on_series("overhead/tiny-gpu/triton", "y.flatten()[y.new_full((1,), 1e4).long()].item()")
    box.commit("Reads out of bounds")
    box.run("asv", "run", "HEAD^!", "--bench", "ratio.*tiny-gpu.*(triton|cudnn)")
    assert outcomes(box.root) == {"overhead/tiny-gpu/triton": ["failed"], "overhead/tiny-gpu/cudnn": ["ok"]}


def test_damaged_files_are_named_and_left_alone_and_the_rest_is_published(box):
    commits = [box.commit(f"Commit {number}") for number in range(10)]
    add_results(box, dict(enumerate(commits)), ["case"], lambda case, number: 2 if number >= 6 else 1)
    box.run("convkit", "triage", commits[6][:8], "accepted").check_returncode()
    box.commit("Accept")
    results = box.root / "results"
    first, second, third, newer = (next(results.glob(f"*/{commit[:8]}-*")) for commit in commits[:4])
    newer.write_text(newer.read_text().replace('"format": 1', '"format": 99'))
    damaged = {
        first: first.read_text()[:200],
        second: "[]",
        third: json.dumps(json.loads(third.read_text()) | {"results": {"conv.Cpu.track_ratio": 3}}),
        results / "generated" / "machine.json": "\0\0",
        results / "checks" / "one.jsonl": '{"format": 1}',
    }
    for path, text in damaged.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    done = box.run("asv", "publish")
    assert done.returncode == 0, done.stdout + done.stderr
    front = (box.root / "html" / "index.html").read_text()
    for path, text in damaged.items():
        assert path.read_text() == text
        assert f"{path.name} is damaged" in (done.stdout if path.name == "machine.json" else front)
    assert newer.exists() and f"{newer.name} has format 99" in front
    assert "No open alerts" in front and "accepted on" in front
    assert "generated" in json.loads((box.root / "html" / "index.json").read_text())["machines"]


@pytest.mark.slow
def test_a_run_replaces_a_damaged_result_and_tracks_a_new_workload_file(box):
    (box.root / "benchmarks/workloads/mine.csv").write_text("name;x;w\nit's a/b;1x2x9;2x2x3\n")
    (box.root / "benchmarks/workloads/cpu_mine.csv").write_text("name;x;w\nmy a/b;1x2x9;2x2x3\n")
    bench = ("--bench", "ratio.*a/b")
    box.run("asv", "run", "HEAD^!", *bench).check_returncode()
    for path in (box.root / "results").rglob("*.json"):
        path.write_text("{")
    box.run("asv", "run", "HEAD^!", *bench).check_returncode()
    assert outcomes(box.root).items() >= {"operators/it's a/b/auto": ["ok"], "backward/it's a/b/auto": ["ok"]}.items()
    assert outcomes(box.root)["cpu/my a/b/thnn"] == ["ok"]
    assert len(list((box.root / "results").rglob("*.damaged"))) == 3

    before = outcomes(box.root)  # the result lists only what was run, and what it leaves out is no failure
    box.run("asv", "run", "HEAD^!", "--bench", "Operators.track_ratio.*'pointwise-n1.*auto").check_returncode()
    assert outcomes(box.root) == before | {"operators/pointwise-n1-c256-16x16-k256-s1/auto": ["ok"]}


def test_a_shallow_clone_and_a_range_that_is_too_long(box, tmp_path):
    box.commit("Second")
    too_long = box.run("asv", "run", "HEAD~20..HEAD")
    assert (too_long.returncode, too_long.stderr) == (1, "") and "HEAD has 2 commits" in too_long.stdout
    shallow = git.Repo.clone_from(box.root.as_uri(), tmp_path / "shallow", depth=1).working_dir
    assert "git fetch --unshallow" in asv_in(shallow, "run", "HEAD~1..HEAD").stdout
    asv_in(shallow, "run", "HEAD^!", *TINY).check_returncode()
    assert outcomes(shallow) == {"overhead/tiny-cpu/thnn": ["ok"]}


def test_merges_and_results_that_a_rebase_has_orphaned(box):
    box.repo.git.switch("--create", "side")
    merged = box.commit("On a branch")
    box.repo.git.switch("main")
    box.repo.git.merge("--no-ff", "--no-edit", "side")
    orphan = box.commit("Before the rebase")
    box.run("asv", "run", "HEAD~2..HEAD", *TINY).check_returncode()
    box.append("\nREBASED = True\n")  # with the same tree, the result would go with the new commit
    box.repo.git.commit("--amend", "--message", "After the rebase", "--", "convkit")
    box.repo.git.reflog("expire", "--expire=now", "--all")
    box.repo.git.gc("--prune=now")
    box.run("asv", "publish").check_returncode()
    assert "after a rebase, measure the new commits" in (box.root / "html" / "index.html").read_text()
    assert outcomes(box.root) == {"overhead/tiny-cpu/thnn": ["ok"]}
    assert [len(list((box.root / "results").glob(f"*/{commit[:8]}-*"))) for commit in (merged, orphan)] == [0, 1]


@pytest.mark.slow
def test_a_busy_machine_is_marked_and_measured_again(box):
    def pin():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    with subprocess.Popen([sys.executable, "-c", "while True: pass"], preexec_fn=pin) as hog:
        try:
            done = asv_in(box.root, "run", "HEAD^!", "--bench", "ratio.*c512-4x4.*thnn", preexec_fn=pin)
        finally:
            hog.kill()
    [[point]] = history.load(Project.find(box.root)).tracks.values()
    assert point.disturbed and "for a core" in point.detail
    assert "busy or throttling for 1 point" in done.stdout
    box.run("convkit", "nightly", "--bench", "cpu/.*c512-4x4.*thnn")
    [again] = (points for key, points in history.load(Project.find(box.root)).tracks.items() if key.metric.judged)
    assert again != [point]
