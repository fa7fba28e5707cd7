"""A backfill's side of the checkout: what is missing, the job that measures it, and where its files go."""

import io
import json
import os
import secrets
import tarfile
from collections import deque
from pathlib import Path

from ... import files
from ...conv.series import threads
from ...machine import Kind
from ...repository import LIBRARY, Repository, TrackError
from ...store import quarantine
from .. import running
from ..gaps import Gap, Gaps
from .job import SETTINGS, Job

_RULER = ("convtrack", "benchmarks", "asv.conf.json")


def coarse_first(commits: list[str]) -> list[str]:
    """The two ends, then the middle, then the middles of the halves: any first part spans the whole range."""
    order, gaps = [0, len(commits) - 1][: len(commits)], deque([(0, len(commits) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]
    return [commits[index] for index in order]


class Ledger:
    def __init__(self, repository: Repository, commits: list[str], pattern: str | None) -> None:
        running.lock(repository.root / ".asv")
        self._repository, self._commits, self._gaps = repository, coarse_first(commits), Gaps(repository, pattern)
        self._name, self._ruler = secrets.token_hex(4), _archive(repository.root)
        self._settings = {name: os.environ[name] for name in SETTINGS if name in os.environ}
        self._settings["CONVKIT_THREADS"] = str(threads())

    def missing(self, kind: Kind) -> list[str]:
        """The commits that lack a series on this kind of worker, in the order to measure them."""
        return [commit for commit in self._commits if self._gaps.at(kind, commit)]

    def job(self, kind: Kind, commit: str) -> Job:
        arguments, earlier = self._gaps.at(kind, commit) or Gap((), None)
        given = {f"{kind.machine}/{earlier.name}": earlier.read_bytes()} if earlier else {}
        git = self._repository.git
        listing = git.ls_tree("-r", "-t", "-z", commit, LIBRARY).split("\0")
        objects = [commit, git.rev_parse(f"{commit}^{{tree}}"), *(entry.split()[2] for entry in listing if entry)]
        pack = self._repository.git_with_input("\n".join([*objects, ""]), "pack-objects", "--quiet", "--stdout")
        return Job(self._name, self._ruler, self._settings, commit, pack, arguments, given)

    def store(self, commit: str, answer: dict[str, bytes]) -> None:
        """The result goes last, so that asv never finds one without its machine."""
        results = self._repository.results
        for name in sorted(answer, key=lambda name: Path(name).name not in quarantine.ASV_FORMATS):
            path = (results / name).resolve()
            described = path.name in quarantine.ASV_FORMATS
            if not path.is_relative_to(results.resolve()) or not (described or _commit_of(answer[name]) == commit):
                raise TrackError(f"a worker sent {name}, which is no result of {commit[:8]}")
            files.write_text(path, answer[name].decode())


def _commit_of(result: bytes) -> object:
    return json.loads(result).get("commit_hash")


def _archive(root: Path) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name in _RULER:
            tar.add(root / name, name, filter=lambda entry: None if "__pycache__" in entry.name else entry)
    return packed.getvalue()
