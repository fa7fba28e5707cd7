"""A branch's first-parent history, over which series are followed."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from .errors import TrackError
from .repository import Repository

_RAW_ENTRY = re.compile(r"\x01(\w+)|:\d+ \d+ (\w+) (\w+) \w+\0([^\0]*)")


class Commit(NamedTuple):
    subject: str
    time: float
    authored: float
    tree: str


class Branch:
    """The history of `tip`. A commit's position is its index in `commits`, oldest first.

    `aside` is a commit from elsewhere that is to be compared with one of these. It stands last.
    """

    def __init__(self, repository: Repository, name: str, tip: str | None = None, aside: str | None = None) -> None:
        self.repository, self.name, self.tip, self._aside = repository, name, tip or name, aside
        self._replaced: dict[str, int | None] = {}
        self._contents: dict[frozenset[str], list[int]] = {}

    def _log(self, *arguments: str) -> str:
        raw = self.repository.git.log("--first-parent", "--reverse", "-z", *arguments, stdout_as_string=False)
        return str(raw.decode(errors="replace"))

    @cached_property
    def log(self) -> dict[str, Commit]:
        form = "--format=%H %ct %at %T %s"
        text = self._log(form, "--end-of-options", self.tip, "--") + "\0"
        text += self._log(form, "-1", self._aside, "--") if self._aside else ""
        entries = (entry.split(" ", 4) for entry in text.split("\0") if entry)
        return {
            name: Commit(subject, float(time), float(authored), tree) for name, time, authored, tree, subject in entries
        }

    @cached_property
    def commits(self) -> list[str]:
        return list(self.log)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {commit: position for position, commit in enumerate(self.commits)}

    def locate(self, commit: str, tree: str = "", authored: float = 0) -> int | None:
        """A commit's position, or that of the commit with the same tree that a rebase has put in its place."""
        if commit in self.positions:
            return self.positions[commit]
        if self._replaced.get(commit) is None and (tree or commit not in self._replaced):
            alike = self._by_tree.get(tree or self.repository.tree_of(commit) or "", [])
            self._replaced[commit] = min(
                alike, key=lambda position: abs(self.log[self.commits[position]].authored - authored), default=None
            )
        return self._replaced[commit]

    @cached_property
    def _by_tree(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for position, commit in enumerate(self.log.values()):
            found[commit.tree].append(position)
        return found

    @cached_property
    def _changes(self) -> dict[int, list[tuple[str, str, str]]]:
        """By position, the library's files that a commit changes, each with its old and new blob."""
        raw, library = ("--raw", "--no-abbrev", "--no-renames"), self.repository.library
        tip = self.commits[-1 - bool(self._aside)]
        text = self._log("--diff-merges=first-parent", "--root", *raw, "--format=%x01%H", tip, "--", *library)
        if self._aside:
            text += f"\0\x01{self._aside}\0" + self.repository.git.diff_tree(
                "-r", "-z", *raw, tip, self._aside, "--", *library
            )
        changes, position = defaultdict(list), 0
        for commit, old, new, path in _RAW_ENTRY.findall(text):
            if commit:
                position = self.positions[commit]
            else:
                changes[position].append((path, old, new))
        return dict(changes)

    @cached_property
    def _library_positions(self) -> list[int]:
        return sorted(self._changes)

    @cached_property
    def _paths(self) -> frozenset[str]:
        return frozenset(path for changes in self._changes.values() for path, _, _ in changes)

    def contents(self, counts: Callable[[str], bool] = bool) -> list[int]:
        """A number for each position, equal where the library's files that `counts` accepts are."""
        if (paths := frozenset(filter(counts, self._paths))) not in self._contents:
            state, states = 0, []
            for position in range(len(self.commits)):
                for path, old, new in self._changes.get(position, ()):
                    state ^= hash((path, old)) ^ hash((path, new)) if path in paths else 0
                states.append(state)
            self._contents[paths] = states
        return self._contents[paths]

    def library_range(self, base: int, head: int) -> list[int]:
        """The positions after `base`, up to and with `head`, of the commits that touch the library."""
        every = self._library_positions
        return every[bisect_right(every, base) : bisect_right(every, head)]

    @property
    def newest_library_position(self) -> int:
        if not self._library_positions:
            raise TrackError(f"no commit of {self.name} has anything to measure")
        return self._library_positions[-1]
