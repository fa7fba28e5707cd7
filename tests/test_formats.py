"""tests/formats/ has a real sample of every file that users store. Add to it, and never edit what is there."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from convbench import workloads
from convbench.calibration import cpu_timings
from convbench.tracking.extension import EXTENSION
from convkit.calibration import store
from convkit.calibration.cpu import Model
from convkit.tuning import cache, cpu
from convtrack.store import comparisons, history, triage
from convtrack.verdict import Status

SAMPLES = Path(__file__).with_name("formats")


@pytest.fixture
def checkout(tmp_path):
    """Stands in for a project whose repository has the samples' commits."""
    root = Path(shutil.copytree(SAMPLES, tmp_path / "samples"))
    commits = [json.loads(path.read_text())["commit_hash"] for path in root.glob("results/*/*-*.json")]
    positions = {commit: position for position, commit in enumerate(commits)}
    branch = SimpleNamespace(commits=commits, positions=positions, locate=lambda commit, *_: positions.get(commit))
    folders = {"root": root, "results": root / "results", "triage": root / "triage.json"}
    return SimpleNamespace(**folders, branches=[branch], extension=EXTENSION, relative=str)


def test_results(checkout):
    loaded = history.load(checkout)
    [point] = next(points for key, points in loaded.tracks.items() if key.series.name == "overhead/tiny-cpu/auto")
    assert (len(loaded.tracks), loaded.warnings) == (5, [])
    assert point.low <= point.value <= point.high and point.software == "onednn 3.12.0"


def test_comparisons_upgrades_and_reports(checkout):
    warnings = []
    first, second, third = comparisons.load(checkout, warnings)
    [upgrade] = comparisons.load_upgrades(checkout, warnings)
    assert first.verdicts[0].pairs > 0 and first.verdicts[0].metric == "time"
    assert {verdict.metric for verdict in second.verdicts} == {"time", "memory", "peak memory", "value"}
    slower, bounded = third.verdicts
    assert [function.name for function in slower.functions] == ["words.py: longest", "sorted"]
    assert (bounded.status, bounded.high, bounded.screened) == (Status.BOUNDED, 1.0716, True)
    assert (upgrade.base, upgrade.verdicts[0].series.name) == ("torch 2.13.0+cpu", "cpu/4.branch.3/torch")
    assert (list(comparisons.last_reports(checkout, warnings)), warnings) == (["amd-epyc-f25m1-2c"], [])


def test_triage(checkout):
    [entry] = triage.load(checkout)
    assert (entry.decision, len(entry.series), entry.date) == (triage.Decision.ACCEPTED, 3, "2026-12-25")


def test_triage_with_sizes(checkout):
    checkout.triage = checkout.root / "triage-2.json"
    noise, accepted = triage.load(checkout)
    assert (noise.improvement, accepted.improvement) == (True, False)
    covered = [accepted.covers("gpu/profile-3x64-tf32/triton", "peak memory", Status.SLOWER, r) for r in (1.3, 2)]
    assert covered == [True, False]


def test_triage_of_a_noisy_series_and_of_an_uncommitted_change(checkout):
    checkout.triage = checkout.root / "triage-3.json"
    noisy, accepted = triage.load(checkout)
    assert (noisy.decision, noisy.series) == (triage.Decision.NOISY, ["time_unique"])
    assert (accepted.decision, accepted.head, accepted.id) == (triage.Decision.ACCEPTED, "", "024264fbaac1")


def test_workloads():
    assert [case.problem.y for case in workloads.load(SAMPLES / "workloads.json")] == [(1, 8, 6, 6), (1, 3, 14, 14)]


def test_tuning(checkout):
    assert cache.load(checkout.root / "tuning/cpu.json", cpu.parse).seconds.keys() == {
        "torch",
        "mkldnn",
        "thnn",
    }


def test_gpu_tuning(checkout):
    pytest.importorskip("triton")
    from convkit.backends.cutlass import select
    from convkit.backends.triton import tuning_cache
    from convkit.backends.triton.families import Hopper

    config = Hopper(64, 64, 64, stages=6, resident=2)
    tuned = tuning_cache.load(checkout.root / "tuning/triton.json")
    assert (tuned.config, tuned.winner) == (config, "triton")
    assert cache.load(checkout.root / "tuning/cutlass.json", select.parse).kernel.summary == "64×64×64"


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("tuning/triton/*.json")), ids=lambda path: path.stem)
def test_gpu_tuning_of_every_family(path, tmp_path):
    pytest.importorskip("triton")
    from convkit.backends.triton import families, tuning_cache

    configs = {
        "gemm": families.Gemm(128, 32, 64, warps=8, stages=4, splits=3, merge=4),
        "hopper": families.Hopper(128, 64, 32, warps=8, stages=6, swap=True, resident=2),
        "halo": families.Halo(128, 64, 32, swap=True, cluster=2),
        "depthwise": families.Depthwise(pixels=128, filters=4, unrolled_taps=9),
        "strips": families.Strips(strips=8, channels=32, length=7, unrolled_rows=3),
        "toeplitz": families.Toeplitz(runs=128, length=16, depth=32),
        "overlap": families.Overlap(128, 32, 64, warps=4, stages=3, pack=False),
        "gradient": families.Gradient(pixels=128, filters=16, columns=64, stages=4, splits=7, pack=False, merge=2),
        "halo_gradient": families.HaloGradient(pixels=128, filters=64, chunk=32, chunks=2, splits=29),
    }
    tuned = tuning_cache.load(Path(shutil.copy(path, tmp_path)))
    assert tuned == tuning_cache.Tuned(configs[path.stem.split("-")[1]], 3e-6, 9e-6)


def test_gpu_calibration(monkeypatch):
    pytest.importorskip("triton")
    from convbench.calibration import gpu_timings
    from convkit.backends.triton.config import A100
    from convkit.backends.triton.families.gemm import GemmCosts
    from convkit.calibration import gpu

    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(SAMPLES))
    timings = gpu_timings.read(SAMPLES / "calibration/sample.jsonl.gz")
    assert len(timings) == 3 and all(timing.ours and timing.geometry.pixels for timing in timings)
    assert GemmCosts.of(replace(A100, calibration=gpu.find("Sample"))) != GemmCosts.of(A100)


def test_cpu_calibration(monkeypatch):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(SAMPLES))
    first, *others = cpu_timings.read(SAMPLES / "calibration/amd-avx2.csv.gz")
    assert (first.problem.x, len(others)) == ((1, 3, 28, 28), 2)
    assert first.seconds["forward"]["torch"] == pytest.approx(0.000108)
    expected = store.find("cpu", "amd-avx2", Model.parse).expect(first.problem, 1, "forward", "thnn")
    assert expected == pytest.approx((3.69e-05, 1.06), rel=1e-3)


def test_speedups():
    command = [sys.executable, "-m", "convkit", "speedups", "--row", "resnet", "--save", SAMPLES / "speedups.json"]
    assert "1.79×" in subprocess.check_output(command, encoding="utf-8")
