"""Decides whether a change reaches a case, by comparing the functions that it ran with those that changed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .. import syntax
from .footprint import Loaded, Package

Place = tuple[str, int]  # of a function: its file and its first line
_NOT_BUILT = (".py", ".pyi", ".md", ".rst", ".yml", ".yaml", ".ipynb")


class Profile(NamedTuple):
    """What a process ran."""

    loaded: Loaded
    imported: frozenset[Place] = frozenset()  # while the benchmark's module was imported
    ran: frozenset[Place] = frozenset()
    calls: Sequence[tuple[str, str, float]] = ()  # in the benchmark's first call: each file and function, and how often
    unseen: bool = False  # whether threads or children may have run more
    device_code: str | None = None  # the benchmark's own hash of the compiled code that it times

    @classmethod
    def of(cls, answer: dict[str, Any]) -> "Profile":
        first = answer.get("first", [])
        calls = [(file, name, count) for file, _, name, count, *_ in first]
        unseen = answer["whole"] or answer.get("threads", False)
        ran = places(answer["imported"]), places(answer["ran"] + first)
        return cls(Loaded.of(answer), *ran, calls, unseen, answer.get("device_code"))

    def __or__(self, other: "Profile") -> "Profile":
        """Adds what another process ran on this one's behalf."""
        both = self.loaded | other.loaded, self.imported | other.imported, self.ran | other.ran
        return Profile(*both, self.calls, self.unseen or other.unseen, self.device_code)


def places(rows: Iterable[Sequence[Any]]) -> frozenset[Place]:
    return frozenset((file, line) for file, line, *_ in rows)


def may_change_a_binary(paths: Iterable[str], compiled_modules: Iterable[str] = ()) -> bool:
    """Whether any of these files of a repository can go into what a build compiles or copies.

    A Python source file can if a compiled module has its name, as with Cython, mypyc and Pythran.
    """
    built = {"setup.py", *(f"{name}.py" for name in compiled_modules)}
    return any(not path.endswith(_NOT_BUILT) or Path(path).name in built for path in paths)


class Changes:
    """The differences between two builds.

    Two builds of one source seldom give the same binary. So a file that a build may generate counts as changed only if
    `rebuilt` is set.
    """

    def __init__(self, base: Package, head: Package, rebuilt: bool) -> None:
        self.packages, files = (base, head), base.differences(head)
        self._modules = {name: syntax.difference(*both) for name, both in files.items() if name.endswith(".py")}
        others = [name for name in files if not name.endswith((".py", ".pyi"))]
        self._other_files = any(rebuilt or name.endswith(_NOT_BUILT) for name in others)
        self._names = frozenset().union(*(module.names for module in self._modules.values()))
        self._outline = cache(lambda path: syntax.outline(Path(path).read_bytes()))
        self._is_touched = cache(self._touches)
        self._at_import = cache(self._changed_at_import)

    def same_code(self, profiles: Sequence[Profile]) -> bool:
        old, new = (package.footprint(each.loaded) for package, each in zip(self.packages, profiles, strict=True))
        return bool(old and new and old.id == new.id) and profiles[0].device_code == profiles[1].device_code

    def reach(self, profiles: Sequence[Profile]) -> bool:
        """Whether a case may run changed code, by its profile on each side. Its footprints are known to differ."""
        sides = list(zip(self.packages, profiles, strict=True))
        old, new = (package.footprint(profile.loaded) for package, profile in sides)
        if not (old and new) or old.versions != new.versions or self._other_files:
            return True
        if profiles[0].device_code != profiles[1].device_code:
            return True
        calls = [Counter[tuple[str, str]]() for _ in sides]
        for counted, (package, profile) in zip(calls, sides, strict=True):
            for file, function, count in profile.calls:
                if name := package.name_of(file):
                    counted[name, function] += round(count)
        return calls[0] != calls[1] or any(self._reaches(package, profile) for package, profile in sides)

    def _reaches(self, package: Package, profile: Profile) -> bool:
        # without a hash of the device code, anything that the profiler cannot see may have changed
        if profile.device_code is None:
            if profile.unseen:
                return bool(self._modules)
            loaded = (self._modules.get(package.name_of(file) or "") for file in profile.loaded.files)
            if any(module.compiled for module in loaded if module):
                return True
        with_other_state = self._at_import(package, profile.imported)
        return any(place[0] in with_other_state or self._is_touched(package, place) for place in profile.ran)

    def _changed_at_import(self, package: Package, imported: frozenset[Place]) -> set[str]:
        """Returns the files whose state a changed function may have altered by running at import.

        They are its own file, and any file that names it outside a function, as an import does.
        """
        changed = {place for place in imported if self.is_changed(package, place)}
        names = {function.name.partition(".")[0] for function in map(self.function_at, changed) if function}
        files = {file for file, _ in imported if package.name_of(file)} if changed else set()
        return {file for file, _ in changed} | {file for file in files if names & self._outline(file).words}

    def _touches(self, package: Package, place: Place) -> bool:
        """Whether a function changed, lies in a file whose top level changed, or uses a name that changed there."""
        if not package.name_of(place[0]):
            return False
        if self.is_changed(package, place) or self.is_changed_outside_functions(package, place[0]):
            return True
        if not self._names:
            return False
        function = self.function_at(place)
        return not self._names.isdisjoint(self._outline(place[0]).words | (function.words if function else set()))

    def is_changed(self, package: Package, place: Place) -> bool:
        module = self._modules.get(package.name_of(place[0]) or "")
        return bool(module and (function := self.function_at(place)) and function.name in module.functions)

    def is_changed_outside_functions(self, package: Package, file: str) -> bool:
        module = self._modules.get(package.name_of(file) or "")
        return bool(module and module.outside)

    def function_at(self, place: Place) -> syntax.Function | None:
        return self._outline(place[0]).at(place[1])
