"""What a kernel is compiled for: the GPU, the layer, and the choice of tile."""

from dataclasses import dataclass
from math import prod

from ...problem import Shape


@dataclass(frozen=True)
class Gpu:
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for

    @property
    def is_hopper(self) -> bool:
        """wgmma exists on this generation alone."""
        return self.capability == 90

    @property
    def overlaps_launches(self) -> bool:
        """Has programmatic dependent launch."""
        return self.capability >= 90


H100 = Gpu(90, 132, 232_448)
A100 = Gpu(80, 108, 166_912)


@dataclass(frozen=True)
class Config:
    """A kernel family and its tile. A convolution is a GEMM of pixels × filters × (taps · channels)."""

    family: str  # "gemm", "hopper", "depthwise" or "toeplitz"
    pixels: int  # toeplitz: runs of pixels
    filters: int  # toeplitz: pixels in a run
    depth: int = 0  # how much of the reduction one step takes
    warps: int = 4
    stages: int = 1
    splits: int = 1  # blocks that share one tile's reduction
    pack: bool = True  # gemm: first copy the arguments to channels-last with aligned rows
    merge: int = 1  # gemm: groups that run as one, with block-diagonal weights
    swap: bool = False  # hopper: filters are the MMA's rows, and pixels its columns
    resident: int = 1  # hopper: blocks on each multiprocessor

    @property
    def summary(self) -> str:
        split = f", split in {self.splits}" if self.splits > 1 else ""
        return f"{self.family} {self.pixels}×{self.filters}×{self.depth}{split}"


@dataclass(frozen=True)
class Layer:
    """What stays the same from call to call of one layer. Every axis tuple is (depth, height, width)."""

    rank: int
    groups: int
    channels: int  # in each group
    filters: int  # in each group
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    x_last: bool
    w_last: bool
    y_last: bool
    tf32: bool
    wide: bool  # an offset within one sample needs 64 bits

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def reduction(self) -> int:
        return self.taps * self.channels

    @property
    def pointwise(self) -> bool:
        """Each output pixel reads the input pixel at the same place and no other."""
        return self.taps == 1 and max(self.stride) == 1 and max(self.padding) == 0
