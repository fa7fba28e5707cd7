"""The user's pip, run for one environment. It reaches the indexes that its own settings name."""

import configparser
import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from .. import locks
from ..errors import TrackError
from . import orphans

# Only pip's log tells of the files that it will not take, and why.
_LINK = re.compile(
    r"(?P<outcome>Found link|Skipping link|Link requires).*?(?P<url>\w+://\S+/(?P<file>[^/\s]+\.(?:whl|tar\.gz|zip)))"
)
YANKED, UNFIT = "it is yanked", "it has no file for this Python"
_SIZE_SECONDS = 10


class NotInstallableError(TrackError):
    """One release cannot be installed, though others may be."""


class Release(NamedTuple):
    url: str  # of the file that pip is likely to take
    refusal: str = ""


class Pip:
    """Runs pip for the environment of `python`, using ours if that has none. Temporary files go in `folder`."""

    def __init__(self, python: str, has_pip: bool, folder: Path) -> None:
        self._command = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
        self._folder = folder
        self._listed: dict[str, dict[Version, Release]] = {}

    def releases(self, name: str) -> dict[Version, Release]:
        """A package's releases, oldest first. Raises NotInstallableError if no index has it."""
        if name not in self._listed:
            with locks.scratch(self._folder) as drafts:
                cause = self._run(drafts, "index", "versions", "--pre", "--log", str(drafts / "log"), name)
                log = (drafts / "log").read_text(errors="replace") if (drafts / "log").exists() else ""
            if not (found := _releases_in(log, name)):
                raise NotInstallableError(f"pip finds no package {name}: {cause or 'its index lists no file'}")
            self._listed[name] = found
        return self._listed[name]

    def resolve(self, name: str, version: str) -> dict[str, str]:
        """What pip would install for a release, given what the environment has."""
        with locks.scratch(self._folder) as drafts:
            self._install(drafts, name, version, "--dry-run", "--report", str(drafts / "report"))
            planned = [each["metadata"] for each in json.loads((drafts / "report").read_bytes())["install"]]
        return {name: version} | {canonicalize_name(each["name"]): each["version"] for each in planned}

    def install(self, name: str, version: str, target: Path) -> None:
        """Installs one release and nothing else. `target` comes to exist only once that is complete."""
        with locks.scratch(self._folder) as drafts:
            self._install(drafts, name, version, "--no-deps", "--target", str(drafts / "target"))
            if not target.exists():  # or another command was quicker
                (drafts / "target").rename(target)

    def _install(self, drafts: Path, name: str, version: str, *options: str) -> None:
        if cause := self._run(drafts, "install", "--prefer-binary", *options, f"{name}==={Version(version)}"):
            kind = TrackError if "No space left" in cause else NotInstallableError
            raise kind(f"{name} {version} does not install: {cause}")

    def _run(self, drafts: Path, *arguments: str) -> str:
        """Runs pip, and returns its error message if it fails, or "" if it succeeds."""
        ours = {"TMPDIR": str(drafts), "PIP_USER": "false", "PIP_NO_INPUT": "1", orphans.MARK: orphans.watcher()[0]}
        environ = _settings_of_this_virtualenv() | os.environ | ours
        environ.pop("PYTHONPATH", None)
        done = subprocess.run(
            [*self._command, *arguments], cwd=drafts, env=environ, capture_output=True, text=True, errors="replace"
        )
        if done.returncode and (constraint := re.search(r"requested \(constraint\) (.*)", done.stdout)):
            return f"your pip is constrained to {constraint[1]}"
        lines = done.stderr.strip().splitlines() or [f"pip ended with status {done.returncode}"]
        errors = [line for line in lines if line.lower().startswith("error: ")]
        return re.sub(r"(?i)^error: ", "", (errors or lines)[-1])[:300] if done.returncode else ""


def _settings_of_this_virtualenv() -> dict[str, str]:
    """Returns this virtualenv's pip.conf as variables, since the pip of another environment would not read the file."""
    parser = configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error):
        parser.read(Path(sys.prefix, "pip.conf"))
    sections = filter(parser.has_section, ("global", "install"))
    return {f"PIP_{key.upper().replace('-', '_')}": value for each in sections for key, value in parser.items(each)}


def _releases_in(log: str, name: str) -> dict[Version, Release]:
    found: dict[Version, Release] = {}
    links = [link for line in log.splitlines() if (link := _LINK.search(line))]
    # A later link replaces an earlier one: a file that pip takes comes last, and a wheel after a source archive.
    links.sort(key=lambda link: ([UNFIT, YANKED, ""].index(_refusal(link)), link["file"].endswith(".whl")))
    for link in links:
        with contextlib.suppress(ValueError):
            file = unquote(link["file"])
            owner, version = (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[:2]
            if owner == name:
                found[version] = Release(link["url"], _refusal(link))
    return dict(sorted(found.items()))


def _refusal(link: re.Match[str]) -> str:
    if link["outcome"] == "Found link":
        return ""
    return YANKED if "yanked" in link[0] else UNFIT


def size_of(release: Release) -> int | None:
    """The bytes of a release's file, if its server tells them to a request without credentials."""
    with contextlib.suppress(OSError, HTTPException, ValueError, TypeError):
        request = urllib.request.Request(release.url, method="HEAD")
        with urllib.request.urlopen(request, timeout=_SIZE_SECONDS) as answer:
            return int(answer.headers["Content-Length"])
    return None
