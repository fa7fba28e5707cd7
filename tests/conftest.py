import json
import os
import sys
from pathlib import Path

import pytest

# Set before torch loads OpenMP. On busy cores, threads that spin while they wait make small operators far slower.
os.environ["OMP_WAIT_POLICY"] = "passive"

import torch

from tests.fixtures.sandbox import Sandbox

os.environ["CONVTRACK_CONFIRM_SECONDS"] = "0"  # the tests that want `asv run` to settle its suspects say so
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    """No test reads or writes the user's tuning."""
    os.environ["CONVKIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    """A test's random tensors are the same on every run, whichever tests came before it."""
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def box(tmp_path):
    """A real repository with this checkout's code, at a path with a space in it."""
    return Sandbox(tmp_path / "a clone")


@pytest.fixture
def gh(tmp_path, monkeypatch):
    """Puts a stand-in for GitHub's `gh` on the PATH, and returns the file that holds its state."""
    script = tmp_path / "bin" / "gh"
    script.parent.mkdir()
    state = tmp_path / "github.json"
    state.write_text(json.dumps({"issues": [], "comments": [], "pulls": []}))
    script.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).parent}/fixtures/fake_gh.py" "{state}" "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
    return state
