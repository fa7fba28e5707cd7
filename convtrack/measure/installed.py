"""The packages of an environment, read from their metadata. Its Python need not be this one."""

import contextlib
import csv
import json
import os
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .client import Build

TRACKER = ("convtrack", "asv_runner")
_NOT_CODE = ("__pycache__", ".dist-info", ".egg-info")


class Installed:
    """The packages in these folders, where an earlier folder hides a later one. The project itself is kept apart.

    The version of a package that came from no index ends in @ and its origin, since the index may have another package
    of that name.
    """

    def __init__(self, sites: tuple[str, ...], project: str = "", home: Path | None = None) -> None:
        """`home` is the environment's folder. A package installed from a file under it was built from the project."""
        self.versions: dict[str, str] = {}
        self.requires: dict[str, list[str]] = {}
        self.from_conda: set[str] = set()
        self.own: dict[str, str] = {}  # the versions of the project's distributions
        self.own_files: dict[str, Path] = {}
        self.tops: dict[str, str] = {}  # the names and versions behind each top-level file or folder
        self._owners: dict[str, str] = {}  # by the path of each file with code
        self._home = home
        for site in sites:
            for found in metadata.distributions(path=[site]):
                self._add(found, site, project)
        self.tops = {top: " ".join(sorted(text.split())) for top, text in self.tops.items()}

    def _add(self, found: metadata.Distribution, site: str, project: str) -> None:
        about = found.metadata
        if not about["Name"] or (name := canonicalize_name(about["Name"])) in self.requires:
            return
        self.requires[name] = about.get_all("Requires-Dist") or []
        files = [row[0] for row in csv.reader((found.read_text("RECORD") or "").splitlines()) if row]
        tops = {file.partition("/")[0] for file in files} or set((found.read_text("top_level.txt") or "").split())
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        built_here = self._home and origin.get("url", "").startswith(f"{self._home.as_uri()}/")
        if name == canonicalize_name(project) or project in tops or built_here:
            self.own[name] = about["Version"]
            self.own_files |= {file: Path(site, file) for file in files}
            return
        for top in tops - {"", "..", *TRACKER}:
            if not is_metadata(top):
                self.tops[top] = f"{self.tops.get(top, '')} {about['Name']} {about['Version']}"
        if name.replace("-", "_") in TRACKER:
            return
        self.versions[name] = about["Version"]
        if (found.read_text("INSTALLER") or "").strip() == "conda":
            self.from_conda.add(name)
        elif origin:
            self.versions[name] += f"@{origin.get('vcs_info', {}).get('commit_id', 'local')[:8]}"
        code = [file for file in files if file.endswith(".py") or ".so" in file]
        for folder in {site, os.path.realpath(site)}:
            self._owners |= {f"{folder}/{file}": name for file in code or (f"{top}/__init__.py" for top in tops)}

    def loaded(self, files: Iterable[str]) -> set[str]:
        """The packages that these files belong to."""
        return set(filter(None, map(self._owners.get, files)))

    def required(self) -> set[str]:
        """The packages that the project requires, directly or not."""
        found, waiting = set(), list(self.own)
        while waiting:
            for requirement in requirements(self.requires[waiting.pop()]):
                if requirement.name in self.versions and requirement.name not in found:
                    found.add(requirement.name)
                    waiting.append(requirement.name)
        return found

    @property
    def own_requirements(self) -> list[str]:
        return sorted(line for name in self.own for line in self.requires[name])

    @property
    def with_conda_packages(self) -> dict[str, str]:
        """`versions`, and those of what else conda has installed, such as Python and a BLAS."""
        records = self._home.glob("conda-meta/*-*-*.json") if self._home else ()
        parts = (path.stem.rsplit("-", 2) for path in records)
        return {name: f"{version}-{build}" for name, version, build in parts} | self.versions


def in_build(build: Build, project: str) -> Installed:
    """Returns a build's packages. They are read anew, unless the build borrows them, as a hostenv does."""
    if not build.source:
        return _borrowed(build.sites, project)
    return Installed(build.sites, project, Path(build.python).absolute().parent.parent)


_borrowed = cache(Installed)


def requirements(lines: Iterable[str], extras: Collection[str] = ()) -> Iterator[Requirement]:
    """Yields the requirements among these lines of metadata that apply with `extras`, with canonical names."""
    for line in lines:
        with contextlib.suppress(ValueError):
            requirement = Requirement(line)
            requirement.name = canonicalize_name(requirement.name)
            if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
                yield requirement


def is_metadata(name: str) -> bool:
    return name.endswith(_NOT_CODE)
