"""An upgrade: packages that went from one version to another. An alert can blame one in place of a commit."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from packaging.version import InvalidVersion, Version

_MAX_NAMED = 3
Differences = dict[str, list[str | None]]  # by package, its two versions. None stands where it is not installed


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> Differences:
    return {name: [old.get(name), new.get(name)] for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def in_order(version: str) -> Version:
    """A key that sorts versions. What follows an @ tells only where the package came from."""
    try:
        return Version(version.partition("@")[0])
    except InvalidVersion:
        return Version("0")


class Bump(NamedTuple):
    name: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.name} {self.old} → {self.new}"

    def includes(self, version: str) -> bool:
        """Whether a version has this change in it."""
        old, new, asked = map(in_order, (self.old, self.new, version))
        return version == self.new or (asked > new if old < new else asked < new < old)

    def is_within(self, other: "Bump") -> bool:
        old, new, first, last = map(in_order, (self.old, self.new, other.old, other.new))
        return self == other or (self.name == other.name and (first <= old < new <= last or first >= old > new >= last))


@dataclass(frozen=True)
class Upgrade:
    """One change of versions, up or down. The package that brought the others with it comes first."""

    bumps: tuple[Bump, ...] = ()

    @classmethod
    def between(cls, old: Mapping[str, str], new: Mapping[str, str]) -> Self:
        """The packages that both sides have, in other versions."""
        return cls(tuple(Bump(name, old[name], new[name]) for name in new if old.get(name, new[name]) != new[name]))

    @classmethod
    def parse(cls, base: str, head: str) -> Self:
        """Parses an upgrade from its `sides` or its `pins`. Any other text, such as two commits, gives an empty one."""
        return cls.between(*(dict(re.findall(r"([\w.-]+)(?: |==)([^\s,]+)", unquote(side))) for side in (base, head)))

    @classmethod
    def joined(cls, upgrades: Iterable["Upgrade"]) -> Self:
        return cls(tuple({bump.name: bump for upgrade in upgrades for bump in upgrade.bumps}.values()))

    def __bool__(self) -> bool:
        return bool(self.bumps)

    def __str__(self) -> str:
        more = len(self.bumps) - _MAX_NAMED
        return ", ".join(map(str, self.bumps[:_MAX_NAMED])) + (f" and {more} more" if more > 0 else "")

    @property
    def old(self) -> dict[str, str]:
        return {bump.name: bump.old for bump in self.bumps}

    @property
    def new(self) -> dict[str, str]:
        return {bump.name: bump.new for bump in self.bumps}

    @property
    def sides(self) -> tuple[str, str]:
        """The old and the new versions as a stored comparison names them, such as "torch 2.11.0, triton 3.6.0"."""
        old, new = (", ".join(map(" ".join, side.items())) for side in (self.old, self.new))
        return old, new

    @property
    def pins(self) -> tuple[str, str]:
        """The old and the new versions as one word each, for a decision or an issue."""
        old, new = (quote(",".join(map("==".join, side.items())), "=,+!@") for side in (self.old, self.new))
        return old, new

    def only(self, names: Collection[str]) -> "Upgrade":
        return Upgrade(tuple(bump for bump in self.bumps if bump.name in names))

    def led_by(self, name: str) -> "Upgrade":
        return Upgrade(tuple(sorted(self.bumps, key=lambda bump: bump.name != name)))

    def is_within(self, other: "Upgrade") -> bool:
        return all(any(map(bump.is_within, other.bumps)) for bump in self.bumps)

    def overlaps(self, other: "Upgrade") -> bool:
        """Whether one upgrade may be a part of the other, as an upgrade is before and after it is narrowed."""
        return any(a.is_within(b) or b.is_within(a) for a in self.bumps for b in other.bumps)
