"""A branch's history as one line of commits, over which series are followed."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from .errors import TrackError
from .repository import Repository

_RAW_ENTRY = re.compile(r"\x01(\w+)|:\d+ \d+ (\w+) (\w+) \w+\0([^\0]*)")
_FORMAT = "--format=%H %ct %at %T %s"


class Commit(NamedTuple):
    subject: str
    time: float
    authored: float
    tree: str


class Branch:
    """The history of `tip`. A commit's position is its index in `commits`, oldest first.

    The commits are the first-parent line, and any that `take_in` has added. `aside` is a commit from elsewhere that is
    to be compared with one of them, and comes last.
    """

    def __init__(self, repository: Repository, name: str, tip: str | None = None, aside: str | None = None) -> None:
        self.repository, self.name, self.tip, self._aside = repository, name, tip or name, aside
        self._side: set[str] = set()  # the commits off the first-parent line
        self._replaced: dict[str, int | None] = {}
        self._contents: dict[frozenset[str], list[int]] = {}

    def _log(self, *arguments: str) -> dict[str, Commit]:
        raw = self.repository.git.log("--reverse", "-z", _FORMAT, *arguments, "--", stdout_as_string=False)
        entries = (entry.split(" ", 4) for entry in raw.decode(errors="replace").split("\0") if entry)
        return {
            name: Commit(subject, float(time), float(authored), tree) for name, time, authored, tree, subject in entries
        }

    @cached_property
    def log(self) -> dict[str, Commit]:
        line = self._log("--first-parent", "--end-of-options", self.tip)
        return line | (self._log("-1", self._aside) if self._aside else {})

    def take_in(self, prefixes: Collection[str]) -> None:
        """Adds the commits with these prefixes that lie off the first-parent line, and their ancestors.

        A merged commit stands just before its merge, and any other just after its newest ancestor on the line.
        """
        everything = ("--topo-order", "--tags", "--end-of-options", self.tip)
        listed = self.repository.git.rev_list("--reverse", "--parents", *everything, "--").splitlines()
        parents = {commit: others for commit, *others in map(str.split, listed)}
        for commit in [commit for commit in parents if commit[:8] in prefixes and self.locate(commit) is None]:
            while commit and commit not in self.positions and commit not in self._side:
                self._side.add(commit)
                commit = next(iter(parents.get(commit, ())), "")
        if self._side:
            known, places = self._log(*everything), _places(self.commits, parents)
            ordered = sorted((c for c in parents if c in self.positions or c in self._side), key=places.__getitem__)
            self.log, self.commits = {commit: known[commit] for commit in ordered}, ordered
            del self.positions
            vars(self).pop("_by_tree", None)
            self._replaced.clear()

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
        first, pairs = self.commits[0], "".join(f"{new} {old}\n" for old, new in pairwise(self.commits))
        options = ("--stdin", "--root", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--format=%x01%H")
        raw = self.repository.git_with_input(f"{first}\n{pairs}", "diff-tree", *options, "--", *self.repository.library)
        text = raw.decode(errors="replace")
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
        """Numbers the positions, giving one number to all at which the library's files that `counts` accepts agree."""
        if (paths := frozenset(filter(counts, self._paths))) not in self._contents:
            state, states = 0, []
            for position in range(len(self.commits)):
                for path, old, new in self._changes.get(position, ()):
                    state ^= hash((path, old)) ^ hash((path, new)) if path in paths else 0
                states.append(state)
            self._contents[paths] = states
        return self._contents[paths]

    def library_range(self, base: int, head: int) -> list[int]:
        """Returns the positions after `base`, up to and including `head`, of the commits that touch the library."""
        every = self._library_positions
        return every[bisect_right(every, base) : bisect_right(every, head)]

    @property
    def newest_library_position(self) -> int:
        """The position of the newest commit on the branch's own line that touches the library."""
        if (newest := next((at for at in reversed(self._library_positions) if self.is_on_line(at)), None)) is None:
            raise TrackError(f"no commit of {self.name} has anything to measure")
        return newest

    def is_on_line(self, position: int) -> bool:
        return self.commits[position] not in self._side

    @property
    def head(self) -> str:
        """The commit that `tip` names."""
        return next(commit for commit in reversed(self.commits) if commit not in self._side)


def _places(line: list[str], parents: dict[str, list[str]]) -> dict[str, tuple[int, int]]:
    """Maps each commit to a position on the line, and -1, 0 or 1 for before, at or after it.

    `parents` must list each commit after its parents.
    """
    places = {commit: (position, 0) for position, commit in enumerate(line)}
    for position, merge in enumerate(line):
        waiting = parents[merge][1:]
        while waiting:
            if (commit := waiting.pop()) not in places:
                places[commit] = (position, -1)
                waiting += parents.get(commit, ())
    for commit, older in parents.items():
        if commit not in places:
            position, side = max((places[parent] for parent in older if parent in places), default=(0, -1))
            places[commit] = (position, side or 1)
    return places
