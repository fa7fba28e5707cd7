"""Installed away from the checkout, the library works and has its data."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib

from evaluation.sandbox import CHECKOUT

SCRIPT = """
import sys, torch, convkit, convtrack
assert "convkit.track" not in sys.modules and convkit.track.find_changes([]) == []
from convbench import workloads
assert convkit.__file__.startswith(sys.argv[1]) and convtrack.__file__.startswith(sys.argv[1])
y = convkit.conv1d(torch.ones(1, 1, 3), torch.ones(1, 1, 2), backend="thnn")
print(len(workloads.load("gpu_models")), y.tolist())
"""


def test_a_built_wheel(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for name in ("convkit", "convtrack", "convbench"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), target, "zip")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, target], cwd=target, text=True)
    assert output == "29 [[[2.0, 2.0]]]\n"
    assert [name for name in files if not (target / name).exists()] == []


def test_the_install_without_torch_names_every_other_dependency():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}

    needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = shlex.split(re.search(r"^pip install (asv.*)", (CHECKOUT / "docs/adoption.md").read_text(), re.M)[1])
    assert names(listed) == names(needed) - {"torch"}
    assert {requirement for requirement in needed if requirement.startswith("asv")} <= set(listed)
