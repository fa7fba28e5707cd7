"""Keeps the workflows' results on a remote's `results` branch, whose root is the results folder.

People's results are committed on the main branch, and such a file is never fetched or pushed. The exception is the list
of benchmarks: each run rewrites it, and asv shows no result of a benchmark that it lacks.
"""

import os
import random
import tempfile
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path

import git

from .. import files
from ..errors import TrackError
from ..project import Project
from ..repository import IDENTITY, Repository
from .results import LISTING

BRANCH = "refs/heads/results"
_SYNCED = "refs/convkit/results"  # the branch as results/ last had it
_TRIES = 8


def fetch(project: Project, remote: str) -> tuple[int, list[str]]:
    """Copies the branch's files into the results. Returns how many it wrote, and the locally changed ones it kept."""
    repository = Repository(project.root)
    tip = _tip(repository, remote)
    if tip is None:
        return 0, []
    local = _local(repository, project.results)
    changed = _changed(repository, local)
    committed = _committed(repository, project.results)
    if LISTING in committed and _has_the_newer_listing(repository, project.results, tip):
        mains = committed.pop(LISTING)
        if local.get(LISTING) == mains:
            changed.discard(LISTING)
    news = {n: blob for n, blob in _blobs(repository, tip).items() if local.get(n) != blob and n not in committed}
    for name in _deleted(repository, project.results, tip, news):
        del news[name]
    kept = sorted(news.keys() & changed)
    for name in news.keys() - changed:
        path = (project.results / name).resolve()
        if not path.is_relative_to(project.results):
            raise TrackError(f"the results branch names a file outside results/: {name}")
        files.write_text(path, repository.repo.odb.stream(bytes.fromhex(news[name])).read().decode())
    repository.git.update_ref(_SYNCED, tip)
    return len(news) - len(kept), kept


def push(project: Project, remote: str) -> int:
    """Adds the new and locally changed results to the branch, and returns how many files that was.

    If another machine pushed first, it tries again on top of that push.
    """
    repository = Repository(project.root)
    local, committed = _local(repository, project.results), _committed(repository, project.results)
    changed = _changed(repository, local)
    if LISTING in committed and local.get(LISTING) != committed[LISTING]:
        del committed[LISTING]  # a run has rewritten it
    for attempt in range(_TRIES):
        tip = _tip(repository, remote)
        theirs = _blobs(repository, tip) if tip else {}
        ours = {n: blob for n, blob in local.items() if n not in theirs or (n in changed and theirs[n] != blob)}
        ours = {name: blob for name, blob in ours.items() if name not in committed}
        if not ours:
            return 0
        commit = _commit(repository, tip, theirs | ours, f"Add {len(ours)} result files")
        try:
            repository.git.push("--", remote, f"{commit}:{BRANCH}")
        except git.GitCommandError as error:
            if _tip(repository, remote) == tip:
                raise TrackError(f"{remote} refused the results, which are still in results/:{error.stderr}") from None
            time.sleep(random.uniform(0, 0.2 * 2**attempt))
        else:
            # What others pushed is not in results/ yet, so it must not count as changed here.
            repository.git.update_ref(_SYNCED, _commit(repository, None, local, "results/ as last pushed"))
            return len(ours)
    raise TrackError(f"others kept pushing to {remote}: try again")


def _tip(repository: Repository, remote: str) -> str | None:
    if not repository.git.ls_remote("--", remote, BRANCH):
        return None
    repository.git.fetch("--", remote, BRANCH)
    return repository.resolve("FETCH_HEAD")


def _blobs(repository: Repository, tree: str) -> dict[str, str]:
    """Path and hash of each file, or nothing if there is no such tree."""
    listing = repository.git.ls_tree("-r", "-z", tree, with_exceptions=False)
    return {line.split("\t", 1)[1]: line.split()[2] for line in listing.split("\0") if line}


def _local(repository: Repository, results: Path) -> dict[str, str]:
    paths = sorted(path for path in results.rglob("*") if path.suffix in (".json", ".jsonl"))
    hashes = repository.git_with_input("".join(f"{path}\n" for path in paths), "hash-object", "-w", "--stdin-paths")
    return dict(zip((path.relative_to(results).as_posix() for path in paths), hashes.decode().split(), strict=True))


def _changed(repository: Repository, local: dict[str, str]) -> set[str]:
    """Files that are not as they were last synced."""
    synced = _blobs(repository, _SYNCED)
    return {name for name, blob in local.items() if synced.get(name) != blob}


def _committed(repository: Repository, results: Path) -> dict[str, str]:
    return _blobs(repository, f"HEAD:{os.path.relpath(results, repository.root)}")


def _has_the_newer_listing(repository: Repository, results: Path, tip: str) -> bool:
    """Whether the branch's list of benchmarks was written after the one that is committed here."""
    theirs = repository.git.log("-1", "--format=%ct", tip, "--", LISTING)
    ours = repository.git.log("-1", "--format=%ct", "--", results / LISTING)
    return bool(theirs) and int(theirs) >= int(ours or 0)


def _deleted(repository: Repository, results: Path, tip: str, names: Collection[str]) -> list[str]:
    """Returns the `names` that a commit has deleted since the branch last changed them."""
    folder = f"{os.path.relpath(results, repository.root)}/"
    times: dict[str, int] = {}
    log = repository.git.log("-z", "--no-renames", "--diff-filter=D", "--name-only", "--format=%x01%ct", "--", folder)
    for when, _, paths in (entry.partition("\0") for entry in reversed(log.split("\x01")[1:])):
        times |= {path.strip("\n").removeprefix(folder): int(when) for path in paths.split("\0")}
    last_change = partial(repository.git.log, "-1", "--format=%ct", tip, "--")
    return [name for name in names if name in times and int(last_change(f":(literal){name}")) <= times[name]]


def _commit(repository: Repository, parent: str | None, blobs: dict[str, str], message: str) -> str:
    """Makes a commit through an index of its own, so that the user's is left alone."""
    with (
        tempfile.TemporaryDirectory() as folder,
        repository.git.custom_environment(GIT_INDEX_FILE=str(Path(folder, "index")), **IDENTITY),
    ):
        entries = "".join(f"100644 {blob}\t{name}\0" for name, blob in blobs.items())
        repository.git_with_input(entries, "update-index", "-z", "--index-info")
        return str(
            repository.git.commit_tree(repository.git.write_tree(), "-m", message, *(["-p", parent] if parent else []))
        )
