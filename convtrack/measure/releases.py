"""Other releases of an environment's packages. The environment itself is never written to.

Each release is installed once, in a folder of its own. A measuring process finds the ones it needs first on its path.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .. import files, locks
from ..errors import TrackError
from ..upgrade import in_order
from .client import Build
from .installed import Installed, requirements
from .pip import NotInstallableError, Pip, size_of

_DISK_BYTES_PER_BYTE = (
    4  # of a download: pip keeps it in its cache and in a draft, and it unpacks to about twice its size
)
_SPARE_BYTES = 100 * 10**6
_MAX_NAMED = 6
_TAG = "import sys, sysconfig; print(sysconfig.get_config_var('SOABI') or sys.implementation.cache_tag)"


class Overlay(NamedTuple):
    """A folder of packages that hide those of the same name in an environment."""

    folder: Path
    versions: dict[str, str]  # all the versions that the environment has under this overlay

    def on(self, build: Build) -> Build:
        """The build with the overlay's modules and programs ahead of the environment's."""
        # Python reads no .pth file on PYTHONPATH, so the folders that those name are added here.
        lines = [line for path in sorted(self.folder.glob("*.pth")) for line in path.read_text().splitlines() if line]
        named = [self.folder / line for line in lines if os.path.isdir(self.folder / line)]
        ahead = {"PYTHONPATH": [self.folder, *named], "PATH": [self.folder / "bin"]}
        paths = {
            variable: os.pathsep.join(filter(None, [*map(str, folders), build.environ.get(variable)]))
            for variable, folders in ahead.items()
        }
        return replace(build, environ=build.environ | paths, keeps_server=False)


class Releases:
    """Installs other releases for the environment of `python`, which has `installed`. Make one with `opened`."""

    def __init__(
        self, python: str, installed: Installed, store: Path, scratch: Path, say: Callable[[str], None]
    ) -> None:
        self.installed, self._store, self._scratch, self._say = installed, store, scratch, say
        self.pip = Pip(python, "pip" in installed.versions, store)
        self._announced: set[tuple[str, str]] = set()

    def named(self, name: str, version: str) -> str:
        """The release that a user means. 2.13.0 also names 2.13.0+cpu."""
        wanted, own = _valid(name, version), self.installed.versions.get(name, "")
        if own and "@" not in own and wanted in (in_order(own), Version(in_order(own).public)):
            return own
        listed = self.pip.releases(name)
        matching = [known for known in listed if wanted in (known, Version(known.public))]
        if not matching:
            place = bisect_left(list(listed), wanted)
            nearest = ", ".join(map(str, list(listed)[max(0, place - 2) : place + 2]))
            raise TrackError(f"{name} has no release {version}; the nearest are {nearest}")
        return str(self.most_alike(name, matching))

    def most_alike(self, name: str, builds: list[Version]) -> Version:
        """Picks a build of one release that pip accepts, if possible of the installed kind, such as +cpu."""
        kind, listed = self.installed.versions.get(name, "").partition("+")[2], self.pip.releases(name)
        return max(builds, key=lambda build: (not listed[build].refusal, (build.local or "") == kind))

    def of_release(self, name: str, version: str) -> Overlay:
        """Returns an overlay with one release, and whatever it requires that the environment lacks."""
        if self._in_environment(name, version):
            return self.of_versions({})
        known = hashlib.sha256(repr(sorted(self.installed.versions.items())).encode()).hexdigest()[:12]
        plan = self._store / "plans" / f"{name}-{_valid(name, version)}-{known}.json"
        if not plan.exists():
            self._announce({name: version})
            files.write_text(plan, json.dumps(self.pip.resolve(name, version)))
        return self.of_versions(files.load(plan))

    def of_versions(self, versions: Mapping[str, str]) -> Overlay:
        """Returns an overlay with exactly these releases.

        They are linked into one folder, since a library may look for its neighbours by relative path.
        """
        other = {name: version for name, version in versions.items() if not self._in_environment(name, version)}
        self.fetch(other)
        (folder := Path(tempfile.mkdtemp(dir=self._scratch), "site-packages")).mkdir()
        for name, version in other.items():
            shutil.copytree(self._folder(name, version), folder, copy_function=_link, dirs_exist_ok=True)
        return Overlay(folder, self.installed.versions | other)

    def fetch(self, versions: Mapping[str, str]) -> None:
        """Installs those of these releases that are not here yet."""
        missing = {name: version for name, version in versions.items() if not self._has(name, version)}
        self._announce(missing)
        for name, version in missing.items():
            self.pip.install(name, version, self._folder(name, version))

    def requirements_of(self, name: str, version: str) -> list[Requirement]:
        """Returns the requirements of a fetched release, and those of the installed packages that it pins.

        So torch's include the libraries that its pinned cuda-toolkit names.
        """
        found = (
            self.installed if self._in_environment(name, version) else Installed((str(self._folder(name, version)),))
        )
        direct, has = list(requirements(found.requires.get(name, []))), self.installed
        pinned = (
            r for r in direct if "==" in str(r.specifier) and in_order(has.versions.get(r.name, "")) in r.specifier
        )
        return direct + [each for r in pinned for each in requirements(has.requires.get(r.name, []), r.extras)]

    def _in_environment(self, name: str, version: str) -> bool:
        """Whether the environment has that release as pip would install it. conda's build does not count."""
        return self.installed.versions.get(name) == version and name not in self.installed.from_conda

    def _has(self, name: str, version: str) -> bool:
        return self._in_environment(name, version) or self._folder(name, version).exists()

    def _folder(self, name: str, version: str) -> Path:
        return self._store / f"{name}-{_valid(name, version)}"

    def _announce(self, versions: Mapping[str, str]) -> None:
        """Says what is about to be downloaded, and raises if the disk has no room for it."""
        if not (new := {n: v for n, v in versions.items() if (n, v) not in self._announced and not self._has(n, v)}):
            return
        sizes = []
        for name, version in new.items():
            if not (release := self.pip.releases(name).get(Version(version))):
                raise NotInstallableError(f"{name} {version} does not install: pip's index does not have it")
            sizes.append(size_of(release))
        total, names = sum(filter(None, sizes)), [f"{name} {version}" for name, version in new.items()]
        what = ", ".join(names[:_MAX_NAMED]) + (f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else "")
        needed, free = total * _DISK_BYTES_PER_BYTE + _SPARE_BYTES, shutil.disk_usage(self._store).free
        if needed > free:
            raise TrackError(f"installing {what} needs about {_size(needed)} in {self._store}, which has {_size(free)}")
        size = f"at least {_size(total)}" if None in sizes else _size(total)
        size = size if total else "size unknown"
        self._say(f"Downloading {what} ({size})" + ("" if self._announced else f" into {self._store}"))
        self._announced |= set(new.items())


@contextmanager
def opened(python: str, installed: Installed, folder: Path, say: Callable[[str], None]) -> Iterator[Releases]:
    """The releases that are kept under `folder`. Their overlays last as long as the context."""
    store = folder / subprocess.check_output([python, "-I", "-c", _TAG], text=True).strip()
    with locks.scratch(store) as scratch:
        yield Releases(python, installed, store, scratch, say)


def package_name(text: str) -> str:
    try:
        return canonicalize_name(text, validate=True)
    except ValueError:
        raise TrackError(f"{text!r} is not the name of a package") from None


def _valid(name: str, version: str) -> Version:
    """Validates a name and version for use in a path and on pip's command line. Both may come from a stored file."""
    package_name(name)
    if "@" in version:
        raise NotInstallableError(f"{name} {version} came from no index, so pip cannot install it again")
    try:
        return Version(version)
    except InvalidVersion:
        raise NotInstallableError(f"{version!r} is not a version of {name}") from None


def _link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)  # two packages may both bring a namespace's __init__.py
    os.link(source, target)


def _size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.0f} kB"
