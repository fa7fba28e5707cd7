"""A backfill's side of the checkout: what is missing, the job that measures it, and where its files go."""

import io
import json
import os
import secrets
import tarfile
from collections import defaultdict, deque
from pathlib import Path

from ... import files
from ...measure.series import threads
from .. import check, damage, running
from ..history import notes_of
from ..repository import LIBRARY, Repository, TrackError
from .job import Job, Kind

_RULER = (LIBRARY, "benchmarks", "asv.conf.json")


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
    """results/ is the only state, so a backfill that is started again carries on."""

    def __init__(self, repository: Repository, commits: list[str], pattern: str | None) -> None:
        running.lock(repository.root / ".asv")
        self._repository, self._commits, self._pattern = repository, coarse_first(commits), pattern
        self._series = check.select(pattern)
        self._name, self._ruler = secrets.token_hex(4), _archive(repository.root)
        self.settings = {
            name: os.environ[name] for name in ("CONVKIT_INCLUDE", "CONVKIT_TIMEOUT") if name in os.environ
        }
        self.settings["CONVKIT_THREADS"] = str(threads())
        self._stored: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in repository.results.glob("*/*-*.json"):
            self._stored[path.parent.name, path.name.partition("-")[0]].append(path)

    def missing(self, kind: Kind) -> list[str]:
        """The commits that lack a series on this kind of worker, in the order to measure them."""
        return [commit for commit in self._commits if self._lacking(kind, commit)[0]]

    def _lacking(self, kind: Kind, commit: str) -> tuple[list[str], Path | None]:
        """The series without an undisturbed outcome, and the result that has the others."""
        wanted = [s.name for s in self._series if s.device == "cpu" or kind.has_gpu]
        for path in self._stored.get((kind.machine, commit[:8]), []):
            try:
                data = damage.read_asv_file(path)
                if (data["commit_hash"], {**data["requirements"], "python": data["python"]}) == (
                    commit,
                    dict(kind.versions),
                ):
                    notes = notes_of(path, data).get("series", {})
                    lacking = [name for name in wanted if name not in notes or "disturbed" in notes[name]]
                    no_kernels = not self._pattern and not any(name.startswith("kernels/") for name in notes)
                    return lacking + ["kernels/"] * no_kernels, path
            except files.NewerFormatError:
                raise
            except FileNotFoundError:
                continue
            except (AttributeError, KeyError, TypeError, ValueError):
                damage.set_aside(path)
        return wanted, None

    def job(self, kind: Kind, commit: str) -> Job:
        lacking, earlier = self._lacking(kind, commit)
        arguments = running.selecting(lacking) if earlier or self._pattern else []
        given = {f"{kind.machine}/{earlier.name}": earlier.read_bytes()} if earlier else {}
        git = self._repository.git
        listing = git.ls_tree("-r", "-t", "-z", commit, LIBRARY).split("\0")
        objects = [commit, git.rev_parse(f"{commit}^{{tree}}"), *(entry.split()[2] for entry in listing if entry)]
        pack = self._repository.git_with_input("\n".join([*objects, ""]), "pack-objects", "--quiet", "--stdout")
        return Job(self._name, self._ruler, self.settings, commit, pack, arguments, given)

    def store(self, commit: str, answer: dict[str, bytes]) -> None:
        """The result goes last, so that asv never finds one without its machine."""
        results = self._repository.results
        for name in sorted(answer, key=lambda name: Path(name).name not in damage.ASV_FORMATS):
            path = (results / name).resolve()
            described = path.name in damage.ASV_FORMATS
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
