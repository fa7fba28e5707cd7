"""`bench --model` and `check --python --model`, on small models in a folder of their own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from convbench.models import ways
from tests.convbench.comparing.test_upgrades import python_with

MODELS = """
import os, time
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(512, 64, 3), nn.Conv2d(64, 8, 1)

    def forward(self, x, scale=1):
        return {"y": self.narrow(self.wide(x).relu()) * scale, "text": "no tensor"}

def net():
    return Net(), {"x": torch.randn(1, 512, 12, 12), "scale": 2}

class Moody(nn.Sequential):
    def forward(self, x):
        if getattr(self[0], "frozen", False):
            os.abort()
        if not hasattr(self[0], "frozen"):
            time.sleep(0.02)
        return super().forward(x)

def moody():
    return Moody(nn.Conv2d(2, 2, 1)), torch.ones(1, 2, 4, 4)

def fails(): raise KeyError("no checkpoint")
def lone(): return Net()
def misfit(): return Net(), torch.ones(3)
def vast(): return nn.Upsample(scale_factor=1e7), torch.ones(1, 1, 4, 4)
"""


@pytest.fixture
def bench(convkit_cli, monkeypatch):
    """Without the compilers, which have tests of their own."""
    Path("my_models.py").write_text(MODELS)
    monkeypatch.setattr(ways, "WAYS", {name: way for name, way in ways.WAYS.items() if "compile" not in way.code})
    return lambda *options: convkit_cli("bench", "--device", "cpu", "--seconds", 0, "--model", *options)


def test_a_way_that_crashes_costs_only_its_row_and_the_last_line_is_the_code(bench):
    done = bench("my_models.py:moody")
    assert done.status == 1 and "- frozen: the measuring process crashed" in done.out
    assert done.out.endswith("\n    model = convkit.convert(model)\n")


def test_training_is_compared_with_eager_and_has_no_frozen_way(bench):
    found = json.loads(bench("my_models:net", "--backward", "--threads", 1, "--format", "json").out)["ways"]
    assert list(found) == ["eager", "convert"]
    for way in found.values():
        assert way["status"] == "ok" and way["difference"] < 1e-5
        assert min(way["seconds"], way["first_call"]) > 0 and way["peak_bytes"] > 10**7


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("my_models", "is not module:function"),
        ("nowhere:net", "cannot be imported: ModuleNotFoundError"),
        ("my_models:fails", "cannot build the model: KeyError: 'no checkpoint'"),
        ("my_models:lone", "must return a torch.nn.Module and its inputs"),
        ("my_models:misfit", "the model does not run: RuntimeError"),
        ("my_models:vast", "allocate"),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_line(bench, name, cause):
    done = bench(name)
    assert (done.status, done.out) == (2, "") and cause in done.err.splitlines()[-1] and "Traceback" not in done.err


@pytest.mark.slow
def test_a_slower_torch_is_traced_to_its_layer_with_a_script_that_runs(tmp_path):
    (tmp_path / "my_models.py").write_text(MODELS)
    new = python_with(tmp_path / "new", "99.0", slow=True)
    options = ["--model", "my_models:net", "--threshold", "50%", "--format", "json"]
    command = [sys.executable, "-m", "convkit", "check", "--python", sys.executable, new, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdicts"][0]["series"]) == (1, "model/my_models:net")
    wide, narrow = report["layers"]
    assert "/wide/" in wide["series"] and wide["effect"] > 10 * abs(narrow["effect"])
    script = (tmp_path / report["scripts"][wide["series"]]).read_text()
    assert "to   torch 99.0" in script and "convkit" not in script
    shorter = script.replace("min_run_time=3", "min_run_time=0.01")
    assert subprocess.check_output([new, "-c", shorter], text=True).startswith("99.0 ")
