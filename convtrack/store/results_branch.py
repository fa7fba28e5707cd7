"""Keep results/ on a `results` branch of a remote. The branch's root is that folder."""

import os
import random
import tempfile
import time
from pathlib import Path

import git

from .. import files
from ..errors import TrackError
from ..project import Project
from ..repository import IDENTITY, Repository

BRANCH = "refs/heads/results"
_SYNCED = "refs/convkit/results"  # the branch as results/ last had it
_TRIES = 8


def fetch(project: Project, remote: str) -> tuple[int, list[str]]:
    """How many files were written, and which were kept because they were changed here."""
    repository = Repository(project.root)
    tip = _tip(repository, remote)
    if tip is None:
        return 0, []
    local = _local(repository, project.results)
    changed = _changed(repository, project.results, local)
    news = {name: blob for name, blob in _blobs(repository, tip).items() if local.get(name) != blob}
    kept = sorted(news.keys() & changed)
    for name in news.keys() - changed:
        path = (project.results / name).resolve()
        if not path.is_relative_to(project.results):
            raise TrackError(f"the results branch names a file outside results/: {name}")
        files.write_text(path, repository.repo.odb.stream(bytes.fromhex(news[name])).read().decode())
    repository.git.update_ref(_SYNCED, tip)
    return len(news) - len(kept), kept


def push(project: Project, remote: str) -> int:
    """Add what is new or was changed here to the branch, and say how many files that was.

    If another machine pushed first, this goes on top of that.
    """
    repository = Repository(project.root)
    local = _local(repository, project.results)
    changed = _changed(repository, project.results, local)
    for attempt in range(_TRIES):
        tip = _tip(repository, remote)
        theirs = _blobs(repository, tip) if tip else {}
        ours = {n: blob for n, blob in local.items() if n not in theirs or (n in changed and theirs[n] != blob)}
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


def _changed(repository: Repository, results: Path, local: dict[str, str]) -> set[str]:
    """Files that are neither as last synced nor as committed."""
    committed = f"HEAD:{os.path.relpath(results, repository.root)}"
    known = [_blobs(repository, _SYNCED), _blobs(repository, committed)]
    return {name for name, blob in local.items() if all(blobs.get(name) != blob for blobs in known)}


def _commit(repository: Repository, parent: str | None, blobs: dict[str, str], message: str) -> str:
    """Through an index of its own, so that the user's is left alone."""
    with (
        tempfile.TemporaryDirectory() as folder,
        repository.git.custom_environment(GIT_INDEX_FILE=str(Path(folder, "index")), **IDENTITY),
    ):
        entries = "".join(f"100644 {blob}\t{name}\0" for name, blob in blobs.items())
        repository.git_with_input(entries, "update-index", "-z", "--index-info")
        return str(
            repository.git.commit_tree(repository.git.write_tree(), "-m", message, *(["-p", parent] if parent else []))
        )
