"""Both distributions, built as wheels and run away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest

import convtrack
from tests.fixtures.sandbox import CHECKOUT
from tests.fixtures.toy import Toy

PACKAGES = ("convkit", "convtrack", "convbench")
SCRIPT = """
import sys, torch, convkit, convtrack, convbench
assert "convkit.track" not in sys.modules and convkit.track.find_changes([]) == []
from convbench import workloads
assert all(package.__file__.startswith(sys.argv[1]) for package in (convkit, convtrack, convbench))
y = convkit.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 2), backend="thnn")
print(len(workloads.load("gpu_models")), y.tolist())
"""


@pytest.fixture
def source(tmp_path):
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, tmp_path / "source")
    return tmp_path / "source"


def files(root, packages):
    found = (path for name in packages for path in (root / name).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in found if path.name != "pyproject.toml"}


def unpacked_wheel(folder, target):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", target, folder], check=True)
    shutil.unpack_archive(next(target.glob("*.whl")), target, "zip")
    [distribution] = metadata.distributions(path=[str(target)])
    assert distribution.version == convtrack.__version__
    return distribution


def test_the_roots_wheel_holds_all_three_packages(source, tmp_path):
    distribution = unpacked_wheel(source, target := tmp_path / "installed")
    assert files(target, PACKAGES) == files(source, PACKAGES)
    assert not [name for name in distribution.requires if name.startswith("convtrack")]
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, target], cwd=target, text=True)
    assert output == "29 [[[2.0, 2.0]]]\n"


def test_the_trackers_wheel_holds_it_alone_and_flags_a_commit_under_an_untouched_config(source, tmp_path):
    distribution = unpacked_wheel(source / "convtrack", target := tmp_path / "installed")
    assert files(target, PACKAGES) == files(source, ["convtrack"])
    assert not [name for name in distribution.requires if name.startswith("torch")]

    toy = Toy(tmp_path / "project", "def track_cost(): return toy.cost('it')", plugins=[".offline"])
    guilty, installed = toy.commit(it=2), {"PYTHONPATH": os.fspath(target)}
    assert toy.run("convtrack", "asv", "run", "HEAD~1^!", **installed).returncode == 0
    assert toy.run("convtrack", "nightly", **installed).returncode == 1
    assert "1 open alert" in toy.run("convtrack", "asv", "publish", **installed).stdout
    assert guilty[:8] in (toy.folder / "site/index.html").read_text()
    assert json.loads((toy.folder / "asv.conf.json").read_text())["plugins"] == [".offline"]


def test_the_root_needs_what_the_tracker_needs():
    root, tracker = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (CHECKOUT, CHECKOUT / "convtrack")
    )
    assert set(tracker["dependencies"]) < set(root["dependencies"])
    assert tracker["optional-dependencies"].items() < root["optional-dependencies"].items()
