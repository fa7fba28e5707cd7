"""An edit of one kernel is changed code for the series that launch it, and for no other."""

import json
import os
import subprocess
import sys

import pytest

EDITED, OTHER = "gpu/edited/triton", "gpu/other/triton"
CASES = [
    {"name": "edited", "x": [1, 32, 14, 14], "w": [32, 1, 3, 3], "groups": 32, "dtype": "float16"},
    {"name": "other", "x": [2, 32, 14, 14], "w": [32, 32, 1, 1], "dtype": "float16"},
]
_HASHES = """
import json, sys
from pathlib import Path
import convkit
from convbench.timing import device_code
from convbench.workloads.catalog import tracked
print(json.dumps([device_code.of_plan(convkit, tracked(Path())[name]) for name in sys.argv[1:]]))
"""
# Prints the file of the edited case's last kernel, and the line of that kernel's last statement.
_PLACE = """
import ast, inspect, json, sys
from convkit.backends.triton import resources as r
kernel = r.untuned_plan(r._call(r._problem(json.loads(sys.argv[1]))), r.H100).launches[-1].kernel.fn
nodes = ast.parse(open(inspect.getfile(kernel)).read()).body
[function] = (node for node in nodes if getattr(node, "name", "") == kernel.__name__)
print(json.dumps([inspect.getfile(kernel), function.body[-1].lineno]))
"""


def python(box, script, *arguments):
    environ = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", script, *arguments]
    return json.loads(subprocess.check_output(command, cwd=box.root, env=environ))


@pytest.fixture
def add_to_the_kernel(box):
    (box.root / "benchmarks/workloads/gpu_two.json").write_text(json.dumps(CASES))
    box.commit("Add two cases")
    path, line = python(box, _PLACE, json.dumps({key: value for key, value in CASES[0].items() if key != "name"}))

    def add(statement):
        lines = (box.root / path).read_text().splitlines(keepends=True)
        (box.root / path).write_text("".join([*lines[: line - 1], f"    {statement}\n", *lines[line - 1 :]]))

    return add


@pytest.mark.slow
def test_the_hash_follows_the_machine_code_and_not_the_source(box, add_to_the_kernel):
    before = python(box, _HASHES, EDITED, OTHER)
    add_to_the_kernel("unused = 1")
    assert python(box, _HASHES, EDITED, OTHER) == before and all(before)
    add_to_the_kernel("tl.debug_barrier()")
    after = python(box, _HASHES, EDITED, OTHER)
    assert after[0] != before[0] and after[1] == before[1]


@pytest.mark.gpu
def test_check_screens_the_series_whose_kernels_are_the_same(box, add_to_the_kernel):
    add_to_the_kernel("tl.debug_barrier()")
    verdicts = box.json("check", "--bench", "^gpu/(edited|other)/(triton|cudnn)$")["verdicts"]
    assert len(verdicts) == 4 and all(verdict["pairs"] for verdict in verdicts), verdicts
    assert [verdict["series"] for verdict in verdicts if not verdict["screened"]] == [EDITED]
