"""`Config`, the interface that every kernel family implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from enum import Enum
from typing import ClassVar

from ..config import Gpu
from ..heuristics.estimate import MemoryCosts, pass_over_input, pass_time
from ..planning.builder import Builder
from ..planning.geometry import Geometry


class Verdict(Enum):
    """How the untuned kernel should compare with torch."""

    LOSES = "loses"
    CLOSE = "close"  # likely the faster, which is enough for the compiler backend but not for `auto`
    WINS = "wins"


@dataclass(frozen=True)
class Config(ABC):
    """A subclass is a kernel family, and an instance is one of its tiles. Its first fields are the tile's sides."""

    name: ClassVar[str]  # as tuning stores it
    weight_gradient: ClassVar[bool] = False  # whether the family computes weight gradients instead of convolutions
    # whether tuning pools its candidates with other ranked families', and tries the best few
    ranked: ClassVar[bool] = False
    takes_slices: ClassVar[bool] = False  # whether its tensors may be slices of wider ones

    splits = 1  # blocks that share one tile's reduction. It is a field in the families that can split
    runs_prologue = False  # whether the kernel runs the prologue; if not, a pass before it does

    @classmethod
    @abstractmethod
    def candidates(cls, g: Geometry, gpu: Gpu) -> Iterable["Config"]:
        """The configs that tuning tries. There are none if the family cannot run the call."""

    @abstractmethod
    def add_launches(self, b: Builder) -> None:
        """Plans the call. Raises UnsupportedError."""

    @abstractmethod
    def microseconds(self, g: Geometry, gpu: Gpu) -> float:
        """Estimates the whole call's time, which is infinite for a tile that does not fit."""

    def takes_statistics(self, g: Geometry) -> bool:
        """Whether the kernel takes the result's statistics itself. If not, a pass after it does."""
        return False

    def with_passes(self, g: Geometry, gpu: Gpu) -> float:
        """Estimates the call's time, including the passes for steps that the kernel does not run."""
        time = self.microseconds(g, gpu)
        if g.prologue.steps and not self.runs_prologue:
            time = time + pass_over_input(g, gpu)
        if statistics := g.epilogue.statistics:
            time = time + MemoryCosts.of(gpu).merge_start
            if not self.takes_statistics(g):
                time = time + pass_time(g.result_bytes * (1 + statistics.tensors + g.epilogue.rebuilds), gpu)
        return time

    def verdict(self, g: Geometry, gpu: Gpu) -> Verdict | None:
        """Returns how the kernel should compare with torch, or None if the family has no rule for that."""
        return None

    def with_splits(self, g: Geometry, gpu: Gpu) -> Iterator["Config"]:
        """This tile, and the splits of it that are worth comparing with it."""
        yield self

    @property
    def summary(self) -> str:
        split = f", split in {self.splits}" if self.splits > 1 else ""
        return f"{self.name} {'×'.join(map(str, astuple(self)[:3]))}{split}"


def most_promising(g: Geometry, gpu: Gpu, menu: Iterable[Config], tiles: int, splits: int = 3) -> list[Config]:
    """The best few splits of each of the best few tiles."""

    def estimate(c: Config) -> float:
        return c.microseconds(g, gpu)

    ranked = [sorted(c.with_splits(g, gpu), key=estimate) for c in menu if estimate(c) < float("inf")]
    return [c for tile in sorted(ranked, key=lambda tile: estimate(tile[0]))[:tiles] for c in tile[:splits]]
