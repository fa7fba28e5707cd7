"""The examples in the pages for someone with a model run, and print what the pages show."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import convkit
from convbench import workloads
from convkit.compile.options import KINDS
from convkit.explanation import Layer
from tests.fixtures.sandbox import CHECKOUT


def text_of(page):
    return (CHECKOUT / "docs" / "models" / page).read_text()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)


def run(command, folder, **environment):
    """What the command prints. It must succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    as_on_a_cpu = {"PATH": path, "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    environ = os.environ | as_on_a_cpu | environment
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def first_cells(output, count):
    """The first cells of each line. The later ones differ between machines."""
    lines = [line for line in output.splitlines() if line.strip("- ")]
    return [re.split(r" {2,}", line)[:count] for line in lines]


@pytest.fixture
def folder(tmp_path):
    """A folder with the tutorial's model in it."""
    (tmp_path / "mynet.py").write_text(blocks("tutorial.md", "python")[0])
    return tmp_path


@pytest.mark.slow
def test_the_tutorial(folder):
    *explanations, timings = blocks("tutorial.md", "text")
    session = "\n".join(blocks("tutorial.md", "python")[1:])
    printed = run([sys.executable, "-c", session], folder)
    assert first_cells(printed, 3) == first_cells("".join(explanations), 3)

    # The session has compiled the model already. Twice more, from empty caches, would take most of a minute.
    [command] = blocks("tutorial.md", "sh")
    printed = run(["bash", "-ec", f"{command.strip()} --seconds 0.2"], folder, TORCH_COMPILE_DISABLE="1")
    table = slice(1, 7)
    assert first_cells(printed, 1)[table] == first_cells(timings, 1)[table]


@pytest.mark.slow
def test_the_block_is_fused_as_shown(tmp_path):
    pytest.importorskip("triton")
    [example] = [block for block in blocks("compile.md", "python") if "class Block" in block]
    printed = run([sys.executable, "-c", example], tmp_path, TRITON_INTERPRET="1")
    assert printed == blocks("compile.md", "text")[0]


def test_the_two_workload_files_describe_the_same_layer(tmp_path):
    for language in ("json", "csv"):
        (tmp_path / f"layers.{language}").write_text(blocks("shapes.md", language)[0])
    assert workloads.load(str(tmp_path / "layers.json")) == workloads.load(str(tmp_path / "layers.csv"))


@pytest.mark.parametrize(
    ("page", "names"),
    [("fusion.md", KINDS), ("convert.md", Layer._fields), ("shapes.md", workloads.suites())],
    ids=["options", "fields of explain", "suites"],
)
def test_the_page_has_every_name(page, names):
    assert [name for name in names if not re.search(rf"`(convkit\.)?{name}`", text_of(page))] == []


def test_the_library_reference_has_each_function_with_its_arguments():
    shown = dict(re.findall(r"^\| `(\w+)\((.*?)\)` \|", text_of("library.md"), re.M))
    functions = [name for name in convkit.__all__ if inspect.isfunction(getattr(convkit, name))]
    assert set(shown) == {name for name in functions if not re.fullmatch(r"conv(_transpose)?\dd", name)}
    for name, arguments in shown.items():
        parameters = inspect.signature(getattr(convkit, name)).parameters
        assert re.findall(r"(\w+)(?:=\w+)?", arguments) == list(parameters), name
