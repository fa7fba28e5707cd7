"""`convkit backfill` on real Dask clusters."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack

import pytest

from convtrack.analysis.overview import Analysis
from convtrack.extension import Extension
from convtrack.jobs.backfill import devices
from convtrack.jobs.backfill.source import _archive, coarse_first
from convtrack.project import Project
from convtrack.store import history
from tests.fixtures.generated import add_results
from tests.fixtures.sandbox import HERE
from tests.fixtures.toy import Toy

pytest.importorskip("distributed")

import distributed
import psutil

from convtrack.jobs.backfill import cluster


def counts(box):
    tracks = history.load(Project.find(box.root)).tracks
    return {key.series.name: sum(bool(point.value) for point in points) for key, points in tracks.items()}


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def is_measuring(worker):
    everyone = (process.info for process in psutil.process_iter(["ppid", "cmdline"]))  # less any that end meanwhile
    return any(each["ppid"] == worker.pid and "HEAD^!" in (each["cmdline"] or ()) for each in everyone)


@pytest.mark.parametrize(("count", "order"), [(1, "a"), (2, "ab"), (9, "aiecgbdfh")])
def test_coarse_commits_come_first(count, order):
    assert "".join(coarse_first(list("abcdefghi"[:count]))) == order


def test_a_worker_gets_no_environment_or_result_that_lies_among_the_benchmarks(tmp_path):
    toy = Toy(tmp_path / "project", "", env_dir="suite/env", results_dir="suite/results")
    for name in ("env/lib/large.py", "results/old.json", "data/env/needed.txt"):
        toy.write(f"perf/suite/{name}", "")
    with tarfile.open(fileobj=io.BytesIO(_archive(Project.find(toy.folder)))) as tar:
        sent = {entry.name for entry in tar if entry.isfile() and entry.name.startswith("suite/")}
    assert sent == {"suite/__init__.py", "suite/speed.py", "suite/data/env/needed.txt"}


@pytest.mark.skipif(devices.count_slots(1, 0) < 2, reason="needs two devices")
def test_two_claims_never_share_a_device(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with devices.claim(1, []) as first, devices.claim(1, []) as second:
        assert first.cores and set(first.cores).isdisjoint(second.cores)


def test_each_gpu_comes_with_its_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(devices, "cores", lambda: {core: core for core in range(7)})
    gpus = ["GPU-a", "GPU-b"]
    with devices.claim(1, gpus) as first, devices.claim(1, gpus) as second:
        assert [first[:2], second[:2]] == [([0, 1, 2], "GPU-a"), ([3, 4, 5], "GPU-b")]


def test_the_local_cluster_listens_on_loopback_alone():
    with cluster.connect(None, 1, Extension()):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}


@pytest.mark.slow
def test_a_lost_worker_costs_nothing_and_a_second_backfill_adds_only_what_is_missing(box, tmp_path, monkeypatch):
    box.on_series("overhead/tiny-cpu/thnn", "assert 'MALLOC_TRIM_THRESHOLD_' not in __import__('os').environ")
    commits = [box.commit(f"Commit {number}") for number in range(3)]
    address_file = tmp_path / "scheduler.json"
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # a local cluster leaves it in this process
    with ExitStack() as stack:

        def start(*arguments, cwd=tmp_path, **settings):
            command = [sys.executable, "-m", *arguments]
            process = subprocess.Popen(command, cwd=cwd, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        start("dask", "scheduler", *local, "--port", "0", "--scheduler-file", address_file)
        address = json.loads(wait_for(lambda: address_file.exists() and address_file.read_text()))["address"]
        options = (*local, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        as_a_nanny_does = {"MALLOC_TRIM_THRESHOLD_": "65536"}
        doomed, _ = (start("dask", "worker", address, *options, **as_a_nanny_does) for _ in range(2))

        command = ("backfill", "HEAD~3..HEAD", "--scheduler", address, "--bench")
        backfill = start("convkit", *command, "tiny-cpu/thnn", "--format", "json", cwd=box.root)
        wait_for(lambda: is_measuring(doomed))
        os.kill(doomed.pid, signal.SIGKILL)
        assert json.loads(backfill.communicate()[0]) == {"measured": {HERE: 3}, "given_up": []}
        assert counts(box) == {"overhead/tiny-cpu/thnn": 3}

        [path] = (box.root / "results").glob(f"*/{commits[2][:8]}-*.json")
        before = json.loads(path.read_text())
        before["convkit"]["series"]["overhead/tiny-cpu/thnn"].pop("disturbed", None)  # the tests keep this machine busy
        path.write_text(json.dumps(before))
        box.run("convkit", "backfill", "HEAD^!", *command[2:], "tiny-cpu/(thnn|auto)").check_returncode()

    assert counts(box) == {"overhead/tiny-cpu/thnn": 3, "overhead/tiny-cpu/auto": 1}
    ratios = [content["results"]["conv.Overhead.track_ratio"][0] for content in (before, json.loads(path.read_text()))]
    assert ratios[0][2] == ratios[1][2] > 0
    assert box.run("asv", "compare", "HEAD~1", "HEAD").returncode == 0


@pytest.mark.slow
def test_a_scheduler_that_goes_away_gets_one_line(tmp_path):
    toy = Toy(tmp_path / "project", "def track_one(): return 1")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        backfill = toy.start("convtrack", "backfill", "ALL", "--scheduler", local.scheduler_address)
        while "Waiting" not in (line := backfill.stderr.readline()):
            assert line
    errors = backfill.communicate()[1]
    assert backfill.returncode == 2 and errors.startswith("convtrack: the Dask scheduler has gone"), errors
    assert len(errors.splitlines()) == 1


@pytest.mark.slow
def test_a_backfill_settles_its_own_suspects(box):
    case = "n1-c512-28x28-k512-3x3-s2-g32"
    commits = [box.commit(f"Commit {number}") for number in range(6)]
    here = HERE
    add_results(box, dict(enumerate(commits)), [case], lambda _, n: 3 if n == 5 else 1, machine=here, noise=0)
    done = box.run("convkit", "backfill", "HEAD^!", "--bench", f"{case}/mkldnn", "--workers", "1")
    assert done.returncode == 0, done.stderr
    [alert] = Analysis(Project.find(box.root)).alerts
    assert (alert.head, alert.state) == (commits[5], "refuted")
