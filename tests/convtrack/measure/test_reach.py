"""Which cases an edit reaches, by real profiles."""

import sys
from contextlib import closing

import pytest

from convtrack.extension import Extension
from convtrack.measure.client import Build
from convtrack.measure.footprint import Package
from convtrack.measure.reach import Changes, may_change_a_binary
from convtrack.measure.side import Side, Version
from convtrack.measure.suite import Suite

FILES = {
    "__init__.py": "from . import kernels, sizes\nfrom .a import one, two\nfrom .b import three\nfrom .c import five",
    "a.py": """
def table():
    return [1]

TABLE = table()

def one():
    return [number for number in TABLE]

def two():
    'Two.'
    return 2

def four():
    return 4

class Thing:
    def unused(self): pass
""",
    "b.py": "from . import sizes\ndef three(): return sizes.LIMIT\ndef spare(): pass",
    "sizes.py": "LIMIT = 1",
    "kernels.py": """
jit = lambda function: str(function())

@jit
def kernel(): return 1

@jit
def other(): pass
""",
    "c.py": "from .a import table\nOTHER = table()\ndef five(): return OTHER",
    "built.cpython-311-x86_64-linux-gnu.so": "1",
    "data.txt": "1",
    "data.yaml": "1",
}
BENCHMARKS = """
import subprocess, toy

def time_one(): toy.one()
def time_three(): toy.three()
def time_five(): toy.five()
def time_child(): subprocess.run("true")

class InSetup:
    def setup(self): toy.two()
    def time_it(self): pass

class OnADevice:
    def device_code(self): return toy.kernels.kernel
    def time_it(self): subprocess.run("true")

class InCache:
    def setup_cache(self): toy.two()
    def time_it(self): pass
"""
OF_A = {"one", "InSetup", "InCache", "child"}
ALL = OF_A | {"three", "five", "OnADevice"}


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    root = tmp_path_factory.mktemp("reach")
    (suite := root / "suite").mkdir()
    (suite / "__init__.py").touch()
    (suite / "speed.py").write_text(BENCHMARKS)
    cases = []

    def profile(name="data.txt", old="", new=""):
        (folder := tmp_path_factory.mktemp("build") / "toy").mkdir()
        for file, text in (FILES | {name: FILES[name].replace(old, new)}).items():
            (folder / file).write_text(text)
        build = Build(sys.executable, {}, suite, folder.parent, forks_suite=True)
        version, found = Version(build, root, Package(build, "toy")), {}
        cases[:] = cases or Suite(build, Extension(), root).cases
        with closing(Side(version, warm=cases)) as side:
            for case in cases:
                found[case.name.split(".")[1].removeprefix("time_")] = side.profile(case)[0]
                side.end_process()
        return version.package, found

    return profile(), profile


@pytest.mark.parametrize(
    ("edit", "reached"),
    [
        (("a.py", "return 2", "return 2  # two"), set()),
        (("a.py", "Two.", "Words."), {"child"}),
        (("b.py", "pass", "return 1"), {"child"}),
        (("a.py", "number for", "-number for"), {"one", "child"}),
        (("a.py", "return 2", "return 3"), {"InSetup", "InCache", "child"}),
        (("a.py", "return [1]", "return [2]"), OF_A | {"five"}),  # which ran at import
        (("a.py", "def unused(self)", "def __getattr__(self, name)"), OF_A),
        (("sizes.py", "1", "2"), {"three", "child"}),
        (("__init__.py", "import one, two", "import four as one, two"), {"one", "child"}),
        (("kernels.py", "return 1", "return 2"), ALL),
        (("kernels.py", "pass", "return 3"), ALL - {"OnADevice"}),
        (("data.txt", "1", "2"), ALL),
        (("data.yaml", "1", "2"), ALL),
    ],
)
def test_what_an_edit_reaches(profiled, edit, reached):
    (base, old), (head, new) = profiled[0], profiled[1](*edit)
    changes = Changes(base, head, may_change_a_binary([edit[0]]))
    both = {name: (old[name], new[name]) for name in old}
    assert {name for name in both if not changes.same_code(both[name]) and changes.reach(both[name])} == reached


def test_python_source_may_change_a_binary_of_its_name(profiled):
    (package, _), _ = profiled
    assert may_change_a_binary(["src/toy/built.py"], package.compiled_modules)
    assert not may_change_a_binary(["src/toy/a.py", "README.md"], package.compiled_modules)
