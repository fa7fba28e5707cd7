"""The git repository of a convkit checkout. Nothing here changes the user's files or index."""

import io
import re
import shlex
import shutil
import tarfile
import tempfile
from bisect import bisect_right
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import git

LIBRARY = "convkit"
# What can change a measurement. The tools live in the same package, but the ruler comes from the checkout.
_TOOLS = (f"{LIBRARY}/track/", f"{LIBRARY}/cli/")
LIBRARY_PATHS = [LIBRARY, *(f":(exclude){tool}" for tool in _TOOLS)]


def is_library(path: str) -> bool:
    return path.startswith(f"{LIBRARY}/") and not path.startswith(_TOOLS)


class TrackError(Exception):
    """A command cannot run. The message says why, and what to do."""


class Commit(NamedTuple):
    subject: str
    time: float


class Repository:
    def __init__(self, folder: Path | str = ".") -> None:
        try:
            self.repo = git.Repo(folder, search_parent_directories=True)
        except (git.InvalidGitRepositoryError, git.NoSuchPathError):
            raise TrackError(f"{Path(folder).resolve()} is not in a git checkout of convkit") from None
        self.git = self.repo.git
        self.root = Path(self.repo.working_dir)
        self.results = self.root / "results"

    def resolve(self, name: str) -> str:
        try:
            return str(self.git.rev_parse("--verify", "--end-of-options", f"{name}^{{commit}}"))
        except git.GitCommandError:
            raise TrackError(f"there is no commit {name}{self.shallow_advice}") from None

    @property
    def shallow_advice(self) -> str:
        shallow = self.git.rev_parse("--is-shallow-repository") == "true"
        return ": this clone is shallow, so run `git fetch --unshallow`" if shallow else ""

    def in_range(self, spec: str) -> list[str]:
        """The first-parent commits of a range as asv takes it, newest first."""
        try:
            return list(self.git.rev_list("--first-parent", *shlex.split(spec), "--").split())
        except (git.GitCommandError, ValueError):
            count = self.git.rev_list("--first-parent", "--count", "HEAD")
            advice = self.shallow_advice or f": HEAD has {count} commits, and ALL names them all"
            raise TrackError(f"the range {spec} is not in this history{advice}") from None

    def default_base(self) -> str:
        """Where the current branch left main. On main that is HEAD."""
        for main in ("main", "origin/main"):
            try:
                return str(self.git.merge_base("HEAD", main))
            except git.GitCommandError:
                continue
        raise TrackError("HEAD shares no history with main or origin/main: name the commit to compare with")

    @cached_property
    def log(self) -> dict[str, Commit]:
        """The first-parent history of HEAD, oldest first."""
        raw = self.git.log("--first-parent", "--reverse", "-z", "--format=%H %ct %s", stdout_as_string=False)
        entries = (entry.split(" ", 2) for entry in raw.decode(errors="replace").split("\0") if entry)
        return {commit: Commit(subject, float(time)) for commit, time, subject in entries}

    @cached_property
    def commits(self) -> list[str]:
        return list(self.log)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {commit: position for position, commit in enumerate(self.commits)}

    def position(self, name: str) -> int:
        if (commit := self.resolve(name)) not in self.positions:
            raise TrackError(f"{name} is not in the first-parent history of HEAD")
        return self.positions[commit]

    @cached_property
    def _library_positions(self) -> list[int]:
        touching = self.git.rev_list("--first-parent", "HEAD", "--", *LIBRARY_PATHS).split()
        return sorted(self.positions[commit] for commit in touching)

    def library_range(self, base: int, head: int) -> list[int]:
        """The positions after `base`, up to and with `head`, of the commits that touch the library."""
        every = self._library_positions
        return every[bisect_right(every, base) : bisect_right(every, head)]

    @property
    def newest_library_position(self) -> int:
        if not self._library_positions:
            raise TrackError(f"{self.root} is not a checkout of convkit")
        return self._library_positions[-1]

    def changed_files(self, base: str, head: str | None) -> list[str]:
        """A `head` of None is the working tree."""
        if head:
            return list(filter(None, self.git.diff_tree("-r", "-z", "--name-only", base, head).split("\0")))
        with self.git.custom_environment(GIT_OPTIONAL_LOCKS="0"):  # git would otherwise refresh the index
            status = self.git.status("--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return sorted({*self.changed_files(base, "HEAD"), *(entry[3:] for entry in status.split("\0") if entry)})

    def export(self, commit: str | None, parent: Path) -> Path:
        """A folder under `parent` that holds the library of `commit`, or of the working tree for None."""
        folder = parent / (commit or "working-tree").ljust(40, "-")
        if folder.exists():
            return folder
        if commit is None:
            shutil.copytree(self.root / LIBRARY, folder / LIBRARY, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            self.extract(commit, folder)
        return folder

    def extract(self, commit: str, folder: Path) -> None:
        """Reads no object outside the commit's library, so those are all that a repository needs to have."""
        folder.mkdir(parents=True)
        if self.git.ls_tree(commit, LIBRARY):
            archive = io.BytesIO()
            self.repo.archive(archive, f"{commit}:{LIBRARY}", prefix=f"{LIBRARY}/")
            with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
                tar.extractall(folder, filter="data")

    def git_with_input(self, text: str, *arguments: str) -> bytes:
        with tempfile.TemporaryFile() as file:
            file.write(text.encode())
            file.seek(0)
            options: dict[str, Any] = {"istream": file, "stdout_as_string": False, "strip_newline_in_stdout": False}
            return bytes(self.git.execute(["git", *arguments], **options))

    @cached_property
    def web_url(self) -> str | None:
        """The project's page, from the remote, so that a fork links to itself. Credentials are left out."""
        remotes = sorted(self.repo.remotes, key=lambda remote: remote.name != "origin")
        pattern = r"(?:(?:https?|ssh|git)://(?:[^/]*@)?([\w.-]+)(?::\d+)?/|[\w.-]+@([\w.-]+):)([\w./-]+?)(?:\.git)?/?"
        found = re.fullmatch(pattern, remotes[0].url) if remotes else None
        return f"https://{found[1] or found[2]}/{found[3]}" if found else None
