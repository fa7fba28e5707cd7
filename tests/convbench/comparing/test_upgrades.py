"""Two interpreters. The second has this torch, dressed up as a later version with one slower shape."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from convbench.comparing import upgrades
from convbench.comparing.interpreters import Interpreter
from tests.fixtures.generated import add_results
from tests.fixtures.index import Index
from tests.fixtures.sandbox import HERE

CASE = "n1-c512-28x28-k512-3x3-s2-g32"
DISGUISE = """
import torch
import torch.nn.functional as F

torch.__version__ = "{version}"
usual = F.conv2d

def conv2d(x, *arguments):
    if x.shape[1] == 512 and {slow}:
        for _ in range(4):
            usual(x, *arguments)
    return usual(x, *arguments)

F.conv2d = conv2d
"""
# A release of torch for an index, which hands over to the one that is installed.
STAND_IN = """
import importlib.machinery, importlib.util, sys
spec = importlib.machinery.PathFinder.find_spec("torch", [{folder!r}])
sys.modules["torch"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["torch"])
"""
MODEL = "import torch\ndef build(): return torch.nn.Conv2d(512, 16, 3), torch.randn(1, 512, 8, 8)"


def python_with(folder, version, slow):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "disguise.py").write_text(DISGUISE.format(version=version, slow=slow))
    (packages / "host.pth").write_text(f"{Path(torch.__file__).parents[1]}\nimport disguise\n")
    return str(folder / "bin" / "python")


@pytest.mark.slow
def test_check_names_the_shape_and_the_kernels_outside_any_checkout(tmp_path):
    new = python_with(tmp_path / "new", "99.0", slow=True)
    (tmp_path / "layers.csv").write_text("name,x,w\nwide,1x512x8x8,64x512x3x3\nnarrow,1x64x32x32,64x64x3x3\n")
    options = ["--workloads", "layers.csv", "--threshold", "100%", "--format", "json"]
    command = [sys.executable, "-m", "convkit", "check", "--python", sys.executable, new, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["head"]) == (1, "torch 99.0")
    [slower] = [v for v in report["verdicts"] if v["status"] == "slower" and v["series"].startswith("cpu/")]
    assert slower["series"] == "cpu/wide/torch" and slower["differences"]["launches"] == [1, 5]


@pytest.mark.slow
@pytest.mark.parametrize("subject", [("--workloads", "layers.csv"), ("--model", "net:build")])
def test_bisect_finds_the_release_of_torch_outside_any_checkout(tmp_path, subject):
    index, stand_in = Index(tmp_path / "index"), STAND_IN.format(folder=str(Path(torch.__file__).parents[1]))
    for version in ("90", "91", "92"):
        index.release("torch", version, code=stand_in + DISGUISE.format(version=version, slow=version > "90"))
    (tmp_path / "layers.csv").write_text("name,x,w\nwide,1x512x8x8,16x512x3x3\n")
    (tmp_path / "net.py").write_text(MODEL)
    command = [sys.executable, "-m", "convkit", "bisect", "--package", "torch", "90", "92", *subject]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | index.environ, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("The first slow release of torch is 91."), done.stderr
    assert "torch 90 → torch 91" in done.stdout and "launches: 1 → 5" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("python", "cause"), [("/bin/true", "is not a Python with torch"), ("/no/python", "cannot be run")]
)
def test_an_interpreter_without_torch(python, cause):
    with pytest.raises(upgrades.TrackError, match=cause):
        upgrades.compare((Interpreter(python), Interpreter.current()))


@pytest.mark.slow
def test_the_nightly_compares_a_new_torch_once_and_the_site_shows_it(box, tmp_path):
    add_results(box, {0: box.commit("Before")}, [CASE], machine=HERE, torch="2.0.0", started=1)
    old = python_with(tmp_path / "old", "2.0.0", slow=True)
    for _ in range(2):
        done = box.run("convkit", "nightly", "--cap", "0", "--bench", CASE, "--old-python", old)
        assert "Upgrade: torch 2.0.0 → torch" in done.stdout, done.stderr
    [path] = (box.root / "results" / "upgrades").iterdir()
    path.write_text(path.read_text().replace('"faster"', '"slower"'))
    box.run("asv", "publish").check_returncode()
    assert "Upgrade alert: torch 2.0.0 → torch" in (box.root / "html" / "index.html").read_text()
