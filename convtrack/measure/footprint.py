"""A footprint is a hash of the code that a measurement ran. Two with the same footprint are repeats of one."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from .. import syntax
from ..store.results import WHOLE_PACKAGE
from . import installed
from .client import Build
from .installed import TRACKER, is_metadata

_RUNS_TEXT = re.compile(rb"\bexec\(|\bgetsource")  # such code may run or read a module that it never imports


class Loaded(NamedTuple):
    """The code that a process had loaded when its measurement ended."""

    files: frozenset[str] = frozenset()
    whole: bool = False  # it may have run other code: in a child process, or for other cases

    @classmethod
    def of(cls, answer: dict[str, Any]) -> "Loaded":
        return cls(frozenset(map(sys.intern, answer["files"])), answer["whole"])

    def __or__(self, other: "Loaded") -> "Loaded":
        return Loaded(self.files | other.files, self.whole or other.whole)


class Footprint(NamedTuple):
    id: str
    modules: tuple[str, ...]  # the project's files that were loaded, or just WHOLE_PACKAGE
    dependencies: tuple[str, ...]  # the top-level names of the other packages that were
    versions: tuple[str | None, ...]  # and their versions


class Package:
    """The project as one build has installed it. Read it before the next commit is installed there."""

    def __init__(self, build: Build, project: str, tracker: Iterable[str] = ()) -> None:
        """`tracker` lists the package's folders that are not part of what is measured."""
        self._build, self._tracker = build, (*tracker, *(f"{name}/" for name in TRACKER if name != project))
        self.installed = installed.in_build(build, project)
        self._versions, self._own = self.installed.tops, self.installed.own_files
        self._digests: dict[str, str] = {}
        self.footprint = lru_cache(64)(self._footprint)
        self._runs_text = cache(lambda path: bool(_RUNS_TEXT.search(Path(path).read_bytes())))
        self._roots = (str(build.path),) if build.path else build.sites if build.source else ()

    def dependencies(self, loaded: Loaded) -> dict[str, str]:
        """Returns the other packages that a measurement loaded, with their versions.

        If part of it ran unseen, as in a child process, the answer is a guess. In an environment that was made for the
        project, it is all packages. In an existing environment, it is those that the project requires. In a hostenv
        those include the tracker's, so they are used only if nothing else is known.
        """
        names = self.installed.loaded(loaded.files)
        if loaded.whole and self._build.source:
            names |= self.installed.versions.keys()
        elif loaded.whole and not (self._build.path and names):
            names |= self.installed.required()
        return {name: self.installed.versions[name] for name in sorted(names)}

    def _footprint(self, loaded: Loaded) -> Footprint | None:
        """The footprint of a measurement.

        None where the project's code cannot be told from the rest, as after an editable install.
        """
        source = self._build.source and f"{self._build.source}{os.sep}"
        if not self._files or (source and any(name.startswith(source) for name in loaded.files)):
            return None
        if loaded.whole or any(self._runs_text(name) for name in loaded.files if self.name_of(name)):
            return self.of_modules((WHOLE_PACKAGE,), tuple(sorted(self._versions)))
        modules = {name for name in _relative(loaded.files, self._roots) if name in self._files}
        tops = {name.partition("/")[0] for name in _relative(loaded.files, self._build.sites)}
        return self.of_modules(tuple(sorted(modules)), tuple(sorted(tops & self._versions.keys()))) if modules else None

    def of_modules(self, modules: tuple[str, ...], dependencies: tuple[str, ...]) -> Footprint:
        """Returns this build's footprint for a measurement that loads these modules and dependencies.

        If it equals the footprint from another build, the measurement is sure to load the same modules here.
        """
        names = [name for name in self._files if name.endswith(".py")] if modules == (WHOLE_PACKAGE,) else modules
        code = [(name, self._digest(name)) for name in sorted(names)]
        versions = [self._versions.get(name) for name in dependencies]
        digest = hashlib.sha256(repr([code, self._other_files, versions]).encode()).hexdigest()[:10]
        return Footprint(digest, modules, dependencies, tuple(versions))

    def name_of(self, path: str) -> str | None:
        """The name of a file of the project or of its benchmarks, which is the same in every build."""
        return self._names.get(path)

    @cached_property
    def _names(self) -> dict[str, str]:
        suite = self._build.suite
        own = {str(path): path.relative_to(suite.parent).as_posix() for path in _modules_in(suite)}
        return own | {str(path): name for name, path in self._files.items() if name.endswith(".py")}

    def differences(self, other: "Package") -> dict[str, tuple[bytes, bytes]]:
        """The files that differ from another build's, with the two versions of each module."""

        def read(package: Package, name: str) -> bytes:
            return package._files[name].read_bytes() if name in package._files and name.endswith(".py") else b""

        texts = ((name, (read(self, name), read(other, name))) for name in sorted(self._files | other._files))
        unsure = ((name, both) for name, both in texts if both[0] != both[1] or not both[0])
        return {name: both for name, both in unsure if self._digest(name) != other._digest(name)}

    @property
    def compiled_modules(self) -> set[str]:
        """The last part of the name of each extension module."""
        return {path.name.partition(".")[0] for path in self._files.values() if path.suffix == ".so"}

    def stray(self, modules: dict[str, str]) -> str | None:
        """Returns the file of a top-level module of the project that was imported from outside this build, or None."""
        folders = (*self._roots, self._build.source, self._build.suite)
        allowed = tuple(f"{folder}{os.sep}" for folder in folders if folder)
        return next(
            (file for name, file in modules.items() if name in self._tops and not file.startswith(allowed)), None
        )

    @cached_property
    def _tops(self) -> set[str]:
        return {name.partition("/")[0].removesuffix(".py") for name in self._files if name.endswith(".py")}

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The project's files by name, with any others that no other distribution claims."""
        tops = (top for root in map(Path, self._roots) for top in sorted(root.glob("*")) if not is_metadata(top.name))
        ours = (top for top in tops if self._build.path or top.name not in self._versions)
        found = {path.relative_to(top.parent).as_posix(): path for top in ours for path in (top, *top.rglob("*"))}
        found |= self._own if self._build.source else {}
        code = (name for name in found if not any(map(is_metadata, name.split("/"))))
        return {name: found[name] for name in code if found[name].is_file() and not name.startswith(self._tracker)}

    def _digest(self, name: str) -> str | None:
        if name not in self._digests and (path := self._files.get(name)):
            self._digests[name] = _digest_of(name, path)
        return self._digests.get(name)

    @cached_property
    def _other_files(self) -> list[tuple[str, str | None]]:
        """Data, compiled code and scripts, any of which a measurement may depend on unseen."""
        return [(name, self._digest(name)) for name in sorted(self._files) if not name.endswith(".py")]


def _modules_in(suite: Path) -> Iterator[Path]:
    """Yields the benchmarks' modules, skipping the asv environments that some projects keep among them."""
    for folder, folders, names in os.walk(suite):
        if "asv-env-info.json" in names:
            folders.clear()
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _digest_of(name: str, path: Path) -> str:
    if name.endswith(".py"):
        return syntax.digest(path.read_bytes(), stamped="version" in path.name)
    with path.open("rb") as file:
        if file.read(2) == b"#!":  # an installed script's first line names its environment
            file.readline()
        else:
            file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _relative(files: Iterable[str], roots: Iterable[str]) -> Iterator[str]:
    prefixes = [f"{root}{os.sep}" for root in roots]
    return (name.removeprefix(prefix) for name in files for prefix in prefixes if name.startswith(prefix))
