import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

import convkit
from convbench.timing.accuracy import verify
from convbench.timing.inputs import make_inputs
from convbench.timing.references import bind
from convkit import dispatch
from convkit.backends.call import Call
from convkit.backends.triton import tuning, tuning_cache
from convkit.backends.triton.families import Gemm
from convkit.backends.triton.task import Task
from convkit.backends.triton.tuning_cache import Tuned
from convkit.describe import call_of
from convkit.steps import Chain
from convkit.steps.activations import Relu
from convkit.tuning import gpu
from tests.convkit.places import parse_problem

LAYER = {"x": [2, 32, 12, 12], "w": [32, 32, 3, 3], "dtype": "float16"}
PROBLEM = parse_problem(LAYER)
CALL = Call(PROBLEM, torch.device("cpu"), "contiguous", "contiguous")
TUNED = Tuned(Gemm(64, 32, 64), 3e-6, 9e-6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(dispatch, "_runners", {})
    return tmp_path


@pytest.fixture
def path():
    path = tuning_cache.path_of(Task(CALL), "Some GPU")
    tuning_cache.store(path, CALL, TUNED)
    return path


def test_the_key_is_the_call_and_the_gpu(path):
    assert tuning_cache.load(path) == TUNED
    assert tuning_cache.path_of(Task(replace(CALL, benchmark=True)), "Some GPU") == path
    assert tuning_cache.path_of(Task(replace(CALL, x_layout="channels_last")), "Some GPU") != path
    assert tuning_cache.path_of(Task(CALL), "Another GPU") != path
    assert tuning_cache.path_of(Task(CALL, Chain((Relu(),))), "Some GPU") != path
    assert tuning_cache.path_of(Task(CALL, frozen=True), "Some GPU") != path


@pytest.mark.parametrize("damage", [lambda text: text[:40], lambda text: "[]", lambda text: text.replace("64", "63")])
def test_a_damaged_file_is_set_aside(path, damage):
    damaged = damage(path.read_text())
    path.write_text(damaged)
    with pytest.warns(UserWarning, match="unusable"):
        assert tuning_cache.load(path) is None
    assert [kept.read_text() for kept in path.parent.glob("*.damaged")] == [damaged]


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("layer", [{}, {"w": [32, 32, 1, 1]}, {"w": [32, 1, 3, 3], "groups": 32}])
def test_torch_is_timed_in_the_layout_of_the_users_call(layer, layout):
    problem = parse_problem(LAYER | layer | {"layout": layout, "dtype": "float32"})
    call = call_of(problem, *make_inputs(problem, "cpu"))
    assert call_of(problem, *gpu._inputs(call)) == call


def test_a_newer_file_is_refused_by_name_and_kept(path):
    path.write_text(json.dumps({"format": 99}))
    with pytest.warns(UserWarning, match=f"{path.name} has format 99"):
        assert tuning_cache.load(path) is None
    assert path.exists()


@pytest.mark.gpu
def test_tuning_happens_once_and_auto_follows_it(folder, monkeypatch):
    inputs = make_inputs(PROBLEM, "cuda")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    verify(PROBLEM, inputs, bind(convkit, PROBLEM, backend="triton")(*inputs), bind(F, PROBLEM)(*inputs))
    [path] = folder.rglob("*.json")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(tuning, "tune", None)

    for torch_seconds, goes_to_torch in [(1.0, False), (1e-9, True)]:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"torch_seconds": torch_seconds}))
        dispatch._runners.clear()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            bind(convkit, PROBLEM)(*inputs)
        assert any(event.name == "aten::conv2d" for event in profiler.events()) == goes_to_torch


@pytest.mark.gpu
def test_a_candidate_whose_result_moves_is_refused():
    inputs = make_inputs(PROBLEM, "cuda")
    expected = bind(F, PROBLEM)(*inputs)
    drift = iter([0, 0, 1e-3, 0])
    assert gpu.is_right(lambda *_: expected.clone(), inputs, expected)
    assert not gpu.is_right(lambda *_: expected + next(drift), inputs, expected)
    assert not gpu.is_right(lambda *_: expected * 1.1, inputs, expected)


@pytest.mark.gpu
def test_two_threads_may_tune_at_once(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    problems = [parse_problem(LAYER | {"x": [batch, 32, 12, 12]}) for batch in range(2, 8)]
    inputs = [make_inputs(p, "cuda") for p in problems]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda p, given: bind(convkit, p, backend="triton")(*given), problems, inputs))
    for p, given, y in zip(problems, inputs, found, strict=True):
        verify(p, given, y, bind(F, p)(*given))


@pytest.mark.gpu
def test_two_processes_may_tune_at_once(folder, monkeypatch):
    monkeypatch.setenv("CUTLASS_PATH", str(folder))  # it would take half a minute to compile
    cases = folder / "cases.txt"
    cases.write_text(json.dumps([LAYER]))
    runs = [subprocess.Popen([sys.executable, "-m", "convkit", "tune", "--workloads", cases]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    [path] = folder.glob("tuning/*triton*/*.json")
    assert json.loads(path.read_text())["seconds"] > 0
