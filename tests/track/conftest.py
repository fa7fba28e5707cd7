import json
import os
import stat
import sys

import pytest

from evaluation.sandbox import Sandbox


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
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{os.path.dirname(__file__)}/fake_gh.py" "{state}" "$@"\n')
    script.chmod(script.stat().st_mode | stat.S_IEXEC)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
    return state
