"""A backfill's side of the checkout: what is missing, the job that measures it, and where its files go."""

import glob
import io
import json
import os
import secrets
import tarfile
from collections import deque
from pathlib import Path

from ... import extension, files, locks
from ...errors import TrackError
from ...measure.check import Checker
from ...project import CONFIG_NAMES, Project
from ...repository import Repository
from ...store.results import ASV_FORMATS
from ..confirm import LIMIT_VARIABLE
from ..gaps import Gap, Gaps, Kind
from .job import REPOSITORY, RESULTS, SETTINGS, Harness, Job

_MAX_LOOSE_FILE_BYTES = 10**6


def coarse_first(commits: list[str]) -> list[str]:
    """Orders commits so that every prefix spans the whole range: the two ends, the middle, the halves' middles."""
    order, gaps = [0, len(commits) - 1][: len(commits)], deque([(0, len(commits) - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]
    return [commits[index] for index in order]


class JobSource:
    def __init__(self, checker: Checker, commits: list[str], pattern: str | None) -> None:
        self._project = project = checker.project
        locks.hold(project.env_dir / "run.lock", "asv run")
        checker.select(pattern, exact=True)
        self._commits, self._gaps = coarse_first(commits), Gaps(project, checker.suite.cases, pattern)
        settings = {name: os.environ.get(name) for name in SETTINGS} | project.extension.settings(os.environ)
        settings[LIMIT_VARIABLE] = "0"  # a job has one commit, and nothing to compare it with
        threads = project.extension.threads()
        self.harness = Harness(secrets.token_hex(4), _archive(project), settings, checker.environment, threads)

    def missing(self, kind: Kind) -> list[str]:
        """The commits that lack a case on this kind of worker, in the order to measure them."""
        return [commit for commit in self._commits if self._gaps.at(kind, commit)]

    def job(self, kind: Kind, gpus: list[str], commit: str) -> Job:
        arguments, earlier, _ = self._gaps.at(kind, commit) or Gap((), [], False)
        given = {f"{kind.machine}/{path.name}": path.read_bytes() for path in earlier}
        repository, package = self._project.repository, self._project.extension.package
        listing = repository.git.ls_tree("-r", "-t", "-z", commit, package or ".").split("\0")
        contents = (entry.split()[2] for entry in listing if entry and entry.split()[1] != "commit")  # no submodules
        objects = "\n".join([commit, repository.git.rev_parse(f"{commit}^{{tree}}"), *contents, ""])
        pack = repository.git_with_input(objects, "pack-objects", "--quiet", "--stdout")
        return Job(self.harness, gpus, commit, pack, arguments, given)

    def store(self, commit: str, answer: dict[str, bytes]) -> None:
        """Stores a job's files. The results go last, so that asv never finds one without its machine."""
        results = self._project.results
        for name in sorted(answer, key=lambda name: Path(name).name not in ASV_FORMATS):
            path = (results / name).resolve()
            expected = path.name in ASV_FORMATS or json.loads(answer[name]).get("commit_hash") == commit
            if not path.is_relative_to(results) or not expected:
                raise TrackError(f"a worker sent {name}, which is no result of {commit[:8]}")
            files.write_text(path, answer[name].decode())


def _archive(project: Project) -> bytes:
    """Packs a job's folder: the benchmarks, the config's plugins and extension, small files beside it, a new config."""
    root, conf = project.root, project.conf
    suite = project.suite.relative_to(root) if project.suite.is_relative_to(root) else Path(project.suite.name)
    plugins = (name.split(".")[1] for name in conf.plugins if name.startswith("."))
    names = {f"{name}{end}" for name in plugins for end in ("", ".py")}
    names |= {folder.name for folder in extension.folders(project.extension)}
    tracked = Repository(root).git.ls_files("-z", "--", f":(glob){glob.escape(str(root))}/*").split("\0")
    names |= {Path(name).name for name in tracked if name} - {*CONFIG_NAMES, project.config.name}
    names |= {conf.conda_environment_file or ""} - {""}
    places = {"repo": REPOSITORY, "results_dir": RESULTS, "env_dir": ".env", "benchmark_dir": suite.as_posix()}
    config = json.dumps(vars(conf) | places | {"branches": ["HEAD"], "dvcs": "git", "version": 1}).encode()
    outputs = (project.env_dir, project.results, project.site)  # some projects keep these among their benchmarks
    left_out = {suite / path.relative_to(project.suite) for path in outputs if project.suite in path.parents}

    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if "__pycache__" in entry.name or Path(entry.name) in left_out else entry

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", dereference=True) as tar:
        for path, name in {project.suite: suite.as_posix(), **{root / name: name for name in sorted(names)}}.items():
            if path.is_dir() or (path.is_file() and path.stat().st_size < _MAX_LOOSE_FILE_BYTES):
                tar.add(path, name, filter=wanted)
        (entry := tarfile.TarInfo(CONFIG_NAMES[0])).size = len(config)
        tar.addfile(entry, io.BytesIO(config))
    return packed.getvalue()
