"""Installed away from the checkout, the library works and has its data."""

import shutil
import subprocess
import sys

from evaluation.sandbox import CHECKOUT

SCRIPT = """
import sys, torch, convkit, convtrack
assert "convkit.track" not in sys.modules and convkit.track.find_changes([]) == []
from convtrack.conv import workloads
from convtrack.report import site
assert convkit.__file__.startswith(sys.argv[1]) and convtrack.__file__.startswith(sys.argv[1])
y = convkit.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 2), backend="thnn")
print(len(workloads.load("gpu_models")), y.tolist())
print(site._templates.get_template("badge.svg").name, (site.Path(site.__file__).parent / "static/site.css").exists())
"""


def test_a_built_wheel(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for name in ("convkit", "convtrack"):
        shutil.copytree(CHECKOUT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), target, "zip")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, target], cwd=target, text=True)
    assert output.splitlines() == ["29 [[[2.0, 2.0]]]", "badge.svg True"]
