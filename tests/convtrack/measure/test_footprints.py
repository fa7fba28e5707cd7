"""Which edits change a series' footprint, on copies of the real library and on a project with a build."""

import ast
import json
import random
from contextlib import closing

import pytest

from convtrack import locks, syntax
from convtrack.measure import builds, check, side
from convtrack.measure.client import Build
from convtrack.measure.footprint import Loaded, Package
from convtrack.project import Project
from tests.fixtures.sandbox import Sandbox
from tests.fixtures.toy import Toy

CPU, GPU, KERNEL = "overhead/tiny-cpu/thnn", "overhead/tiny-gpu/triton", "kernels/dense"
LAZY = """
import subprocess, sys

def track_plain():
    return toy.cost("plain")

def track_lazy():
    from toy import lazy
    return lazy.VALUE

def track_child():
    return int(subprocess.check_output([sys.executable, "-c", "import toy.lazy; print(toy.lazy.VALUE)"]))

class Cached:
    def setup_cache(self):
        from toy import lazy
        return lazy.VALUE

    def track_value(self, value):
        return value
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A build of the library, with the footprints of a CPU series, a GPU series and a kernel's registers."""
    box = Sandbox(tmp_path_factory.mktemp("footprints") / "clone")
    project = Project.find(box.root)
    with locks.scratch() as folder:
        build = builds.Builder(project, None, folder, print).build("head", box.repo.head.commit.hexsha)
        cases = {case.series.name: case for case in check.Suite(build, project.extension, folder).cases}
        version = side.Version(build, folder, builds.package_of(project, build))
        assert cases[GPU].shares_process and cases[KERNEL].shares_process
        whole = version.package.footprint(Loaded(whole=True))
        yield project, build, {CPU: footprint(version, cases[CPU]), GPU: whole, KERNEL: whole}, cases[CPU]


def footprint(version, case):
    with closing(side.Side(version)) as one:
        return version.package.footprint(one.profile(case)[0].loaded)


def changed_by(library, path, text):
    project, build, footprints, _ = library
    before = path.read_text()
    path.write_text(text)
    package = Package(build, project.name, project.extension.tools)
    try:
        return {name for name, old in footprints.items() if package.of_modules(old.modules, old.dependencies) != old}
    finally:
        path.write_text(before)


def mutated(source, r):
    """With one statement of one function, or of the module, made to raise."""
    tree = ast.parse(source)
    bodies = [node.body for node in ast.walk(tree) if isinstance(node, ast.Module | ast.FunctionDef)]
    body = r.choice(bodies)
    body.insert(r.randint(1, len(body)) if body else 0, ast.parse("raise SystemError").body[0])
    return ast.unparse(tree)


@pytest.mark.slow
def test_no_edit_that_a_series_can_feel_leaves_its_footprint_alone(library, tmp_path):
    _, build, footprints, case = library
    paths = [path for path in sorted((build.path / "convkit").rglob("*.py")) if "/track/" not in path.as_posix()]
    assert any("kernels" in path.parts for path in paths)
    r, unseen = random.Random(0), []
    for path in paths:
        changed = changed_by(library, path, mutated(path.read_text(), r))
        assert changed >= {GPU, KERNEL}, path
        unseen += [] if CPU in changed else [path]
    assert build.path / "convkit/functional.py" not in unseen and any("kernels" in path.parts for path in unseen)

    # The series cannot feel the others, for it runs with all of them destroyed.
    originals = {path: path.read_text() for path in unseen}
    for path in unseen:
        path.write_text("raise SystemError")
    again = footprint(side.Version(build, tmp_path, builds.package_of(library[0], build)), case)
    for path, text in originals.items():
        path.write_text(text)
    assert again == footprints[CPU]


def test_comments_and_the_tracker_are_no_code_and_data_and_docstrings_are(library):
    package = library[1].path / "convkit"
    source = (package / "functional.py").read_text()
    assert changed_by(library, package / "functional.py", "# more\n\n" + source) == set()
    assert CPU in changed_by(library, package / "functional.py", source.replace('"""', '"""More. ', 1))
    assert changed_by(library, package / "track/__init__.py", "print()") == set()
    assert changed_by(library, package / "py.typed", "partial") == {CPU, GPU, KERNEL}


def test_changed_definitions_are_named():
    old = b"import os\nclass A:\n    x = 1\n    def f(self): return 1\n    def g(self): pass\ndef h(): 'One.'; return 1"
    new = old.replace(b"self): return 1", b"self): return 2").replace(b"One", b"Two") + b"\ndef k(): pass"
    assert syntax.changed_definitions(old, new) == ["A.f", "k"]
    assert syntax.changed_definitions(old, old.replace(b"os", b"sys").replace(b"x = 1", b"x = 2")) == ["top level", "A"]
    assert syntax.changed_definitions(old, b"def (") == ["top level"]


def test_syntax_too_deep_for_python_to_dump_is_compared_too():
    old = b"def f(x):\n if x == 0: return 1\n" + b" elif x == 1: return 2\n" * 400
    new = old.replace(b"return 2", b"return 3", 1)
    assert syntax.digest(old) == syntax.digest(b"# more\n" + old) != syntax.digest(new)
    assert syntax.changed_definitions(old, new) == ["f"]


@pytest.mark.slow
def test_each_series_is_followed_by_the_code_that_it_loads(tmp_path):
    toy = Toy(tmp_path / "project", LAZY)

    def commit(value, **files):
        for name, text in {"lazy.py": f"def make():\n    return {value}\nVALUE = make()", **files}.items():
            toy.write(f"sources/{name}", text)
        toy.repo.git.add("--all")
        toy.repo.git.commit("--message", "Change")
        return toy.repo.head.commit.hexsha

    def verdicts(*commits):
        rows = [line.split("|") for line in toy.run("asv", "compare", *commits).stdout.splitlines() if "speed." in line]
        return {row[5].strip().removeprefix("speed."): row[6].strip() for row in rows}

    first, unused, lazy = commit(1), commit(1, **{"unused.py": "x = 1"}), commit(3, **{"unused.py": "x = 2"})
    toy.run("asv", "run", f"{first}^..HEAD").check_returncode()
    same = dict.fromkeys(["Cached.track_value", "track_child", "track_lazy", "track_plain"], "same code")
    assert verdicts(first, unused) == same | {"track_child": "same"}
    assert verdicts(unused, lazy) == dict.fromkeys(same, "more") | {"track_plain": "same code"}
    [alert] = toy.json("regressions")["alerts"]
    assert alert["changed"] == ["sources/lazy.py: make", "sources/unused.py: top level"]

    done = toy.run("convtrack", "check", first, unused, "--changed-only", "--bench", "plain|lazy|Cached")
    assert done.returncode == 0 and "Not measured: 3 series (they run the same code)." in done.stdout
    report = json.loads(toy.run("convtrack", "check", "HEAD~1", "--changed-only", "--format", "json").stdout)
    assert [v["series"] for v in report["verdicts"] if v["status"] != "slower"] == ["speed.track_plain"]


HIDDEN = """
import importlib.util, os, pkgutil, runpy, sys
FOLDER = os.path.dirname(toy.__file__)

def track_by_path():
    spec = importlib.util.spec_from_file_location("other", FOLDER + "/by_path.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.VALUE

def track_run():
    return runpy.run_path(FOLDER + "/run.py")["VALUE"]

def track_popped():
    import toy.popped
    return sys.modules.pop("toy.popped").VALUE

def track_replaced():
    from toy import replaced
    return replaced

def track_docstring():
    from toy import documented
    return int(documented.__doc__)

def track_found():
    names = [found.name for found in pkgutil.iter_modules(toy.__path__) if found.name.startswith("plugin")]
    return 1 + sum(importlib.import_module("toy." + name).VALUE for name in names)
"""
AS_TEXT = """
import toy

def track_text():
    exec(open(toy.__path__[0] + "/text.py").read(), found := {})
    return found["VALUE"]
"""


def test_a_footprint_covers_code_however_it_is_loaded(tmp_path):
    toy = Toy(tmp_path / "project", HIDDEN)
    toy.write("perf/suite/text.py", AS_TEXT)
    for value in (1, 2):
        for name in ("by_path", "run", "popped", "text", f"plugin{value}"):
            toy.write(f"sources/{name}.py", f"VALUE = {value}")
        toy.write("sources/replaced.py", f"import sys\nsys.modules[__name__] = {value}")
        toy.write("sources/documented.py", f"'{value}'")
        toy.repo.git.add("--all")
        toy.repo.git.commit("--message", "Change")
    toy.run("asv", "run", "HEAD~2..HEAD").check_returncode()
    old, new = (json.loads(path.read_text())["convkit"]["series"] for path in toy.results.glob("*/*-*.json"))
    assert len(old) == 7 and not [name for name in old if old[name]["footprint"] == new[name]["footprint"]]
    verdicts = toy.json("check", "HEAD~1", "HEAD", "--changed-only")["verdicts"]
    assert [verdict["status"] for verdict in verdicts] == ["slower"] * 7


def test_an_installed_script_counts_and_a_version_stamp_or_a_setting_of_the_build_does_not(tmp_path):
    def digest(name, python="python", version="1.0", script="quick", settings=""):
        files = {
            "toy/__init__.py": "",
            "toy/_version.py": f"__version__ = version = {version!r}\nversion_tuple: tuple = {tuple(version)}",
            "../bin/toy": f"#!{python}\n{script}",
            f"toy-{version}.dist-info/METADATA": f"Name: toy\nVersion: {version}",
            "../source/pyproject.toml": settings,
        }
        files[f"toy-{version}.dist-info/RECORD"] = "\n".join(list(files)[:4])
        for file, text in files.items():
            (path := tmp_path / name / "site" / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        build = Build("", {}, tmp_path / "suite", None, tmp_path / name / "source", (str(tmp_path / name / "site"),))
        return Package(build, "toy").footprint(Loaded(whole=True)).id

    assert digest("a") == digest("b", "other/python", "1.1.dev3+gabc", settings="[tool.pytest]")
    assert digest("a") != digest("c", script="slow")
