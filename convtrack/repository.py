"""The measured project's git repository. Nothing here changes the user's files or index."""

import io
import re
import shlex
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import git
from packaging.utils import canonicalize_name

from .errors import TrackError

IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "convtrack"), ("EMAIL", "convtrack@users.noreply.github.com"))
}


class Repository:
    """A git repository. `library` has the pathspecs of the files that can change a measurement."""

    def __init__(self, folder: Path | str, library: Sequence[str] = (".",)) -> None:
        try:
            self.repo = git.Repo(folder, search_parent_directories=True)
        except (git.InvalidGitRepositoryError, git.NoSuchPathError):
            raise TrackError(f"{Path(folder).resolve()} is not in a git repository") from None
        self.git, self.root, self.library = self.repo.git, Path(self.repo.working_dir), library

    def find(self, name: str) -> str | None:
        """The hash of a commit, if there is one of that name."""
        found = self.git.rev_parse("--verify", "-q", "--end-of-options", f"{name}^{{commit}}", with_exceptions=False)
        return str(found) or None

    def tree_of(self, commit: str) -> str | None:
        try:
            return str(self.repo.commit(commit).tree.hexsha)
        except (ValueError, git.BadName):
            return None

    def read(self, commit: str, path: str) -> bytes:
        """A file of a commit, which is empty if it has none."""
        try:
            return bytes((self.repo.commit(commit).tree / path).data_stream.read())
        except KeyError:
            return b""

    def library_changes(self, base: str, head: str) -> list[str]:
        return list(
            filter(None, self.git.diff_tree("-r", "-z", "--name-only", base, head, "--", *self.library).split("\0"))
        )

    def resolve(self, name: str) -> str:
        if commit := self.find(name):
            return commit
        raise TrackError(f"there is no commit {name}{self.shallow_advice}")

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

    def fork_point(self, branches: Sequence[str]) -> str:
        """Returns the commit at which HEAD left the first of `branches` that exists. On that branch it is HEAD."""
        for name in (spelling for branch in branches for spelling in (branch, f"origin/{branch}")):
            if self.find(name) and (found := self.git.merge_base("HEAD", name, with_exceptions=False)):
                return str(found)
        raise TrackError(f"HEAD shares no history with {' or '.join(branches)}: name the commit to compare with")

    def changed_files(self, base: str, head: str | None) -> list[str]:
        """The files that differ between two commits. A `head` of None is the working tree."""
        if head:
            return list(filter(None, self.git.diff_tree("-r", "-z", "--name-only", base, head).split("\0")))
        return sorted({*self.changed_files(base, "HEAD"), *self._uncommitted()})

    def _uncommitted(self, *paths: str) -> list[str]:
        with self.git.custom_environment(GIT_OPTIONAL_LOCKS="0"):  # git would otherwise refresh the index
            status = self.git.status(
                "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none", "--", *paths
            )
        return [entry[3:] for entry in status.split("\0") if entry]

    def snapshot(self, folder: Path) -> tuple["Repository", str]:
        """Commits the library's working tree in a new repository that borrows this one's objects. Returns both."""
        if self.repo.bare:
            raise TrackError("the project's repository has no working tree: name both commits")
        self.git.clone("--quiet", "--bare", "--shared", self.root, folder)
        copy, head = Repository(folder, self.library), self.resolve("HEAD")
        date = self.git.show("--no-patch", "--format=%cI", head)  # so that equal edits find their build in asv's cache
        edited = self._uncommitted(*self.library)
        submodules = [name for name in edited if (self.root / name / ".git").exists()]
        files = [name for name in edited if name not in submodules]
        files += [file for name in submodules for file in self._files_in(name.removesuffix("/"))]
        dated = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        with self.git.custom_environment(GIT_DIR=str(folder), GIT_WORK_TREE=str(self.root), **IDENTITY, **dated):
            self.git.read_tree(head)
            # A build would fetch a submodule's commit, which lacks its edits. So its files take its place.
            for names, how in ((submodules, ["--force-remove"]), (files, ["--add", "--remove", "--replace"])):
                self.git_with_input("".join(f"{name}\0" for name in names), "update-index", *how, "-z", "--stdin")
            commit = str(self.git.commit_tree(self.git.write_tree(), "-p", head, "-m", "The working tree"))
            self.git.update_ref("refs/heads/working-tree", commit)
        return copy, commit

    def _files_in(self, submodule: str) -> Iterator[str]:
        listed = git.Git(self.root / submodule).ls_files("-z", "--cached", "--others", "--exclude-standard")
        for name in (f"{submodule}/{name.removesuffix('/')}" for name in listed.split("\0") if name):
            if (self.root / name / ".git").exists():
                yield from self._files_in(name)
            elif (self.root / name).is_symlink() or not (self.root / name).is_dir():
                yield name

    def extract(self, commit: str, path: str, folder: Path) -> bool:
        """Copies the folder `path` of a commit into `folder`, if it has one. Reads no object outside of it."""
        if not self.git.ls_tree("-d", commit, "--", path):
            return False
        archive = io.BytesIO()
        self.repo.archive(archive, f"{commit}:{path}", prefix=f"{Path(path).name}/")
        with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
            tar.extractall(folder, filter="data")
        return True

    def git_with_input(self, text: str, *arguments: str) -> bytes:
        with tempfile.TemporaryFile() as file:
            file.write(text.encode())
            file.seek(0)
            options: dict[str, Any] = {"istream": file, "stdout_as_string": False, "strip_newline_in_stdout": False}
            return bytes(self.git.execute(["git", *arguments], **options))

    @property
    def roots(self) -> list[str]:
        """The commits at which HEAD's history begins, or at which a shallow clone has cut it off."""
        return list(self.git.rev_list("--max-parents=0", "HEAD").split())

    def builds(self, project: str, folder: str = "") -> bool:
        """Whether the pyproject.toml in `folder` declares a project of this name."""
        try:
            declared = tomllib.loads((self.root / folder / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"]
        except (OSError, ValueError, KeyError):
            return False
        return canonicalize_name(declared) == canonicalize_name(project)

    def has_remote(self, url: str) -> bool:
        return any(
            (_web_url(each.url) or each.url).lower() == (_web_url(url) or url).lower() for each in self.repo.remotes
        )

    @cached_property
    def web_url(self) -> str | None:
        """The project's page, from the remote, so that a fork links to itself."""
        remotes = sorted(self.repo.remotes, key=lambda remote: remote.name != "origin")
        return _web_url(remotes[0].url) if remotes else None


def _web_url(remote: str) -> str | None:
    """The page of a remote's URL. Credentials are left out."""
    pattern = r"(?:(?:https?|ssh|git)://(?:[^/]*@)?([\w.-]+)(?::\d+)?/|[\w.-]+@([\w.-]+):)([\w./-]+?)(?:\.git)?/?"
    found = re.fullmatch(pattern, remote)
    return f"https://{found[1] or found[2]}/{found[3]}" if found else None
