"""The description of a convolution. Imports no torch, so that listing benchmarks is instant."""

from dataclasses import dataclass
from math import prod

Shape = tuple[int, ...]

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
CONTIGUOUS = "contiguous"
CHANNELS_LAST = "channels_last"


@dataclass(frozen=True)
class Problem:
    """A valid, batched convolution. Shapes are in torch's order, whatever the layout."""

    x: Shape
    w: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    dtype: str = "float32"
    bias: bool = False
    layout: str = CONTIGUOUS

    def __post_init__(self) -> None:
        if len(self.x) not in (3, 4, 5) or len(self.w) != len(self.x):
            raise ValueError(f"x {self.x} and w {self.w} must both have 3, 4 or 5 dimensions")
        if self.x[0] < 0 or min(self.x[1:] + self.w) < 1:
            raise ValueError(f"x {self.x} and w {self.w} must have positive sizes")
        for name, least in (("stride", 1), ("padding", 0), ("dilation", 1)):
            values = getattr(self, name)
            if len(values) != self.rank or min(values) < least:
                raise ValueError(f"{name} {values} must be {self.rank} numbers, each {least} or more")
        if self.groups < 1 or self.w[0] % self.groups:
            raise ValueError(f"{self.w[0]} filters do not divide into {self.groups} groups")
        if self.x[1] != self.w[1] * self.groups:
            raise ValueError(f"x has {self.x[1]} channels, but w and groups need {self.w[1] * self.groups}")
        if min(self.y[2:]) < 1:
            raise ValueError(f"the kernel {self.w[2:]} is larger than the padded input {self.x[2:]}")
        if self.dtype not in ITEM_BYTES:
            raise ValueError(f"dtype {self.dtype} is not one of {', '.join(ITEM_BYTES)}")
        if self.layout not in (CONTIGUOUS, CHANNELS_LAST):
            raise ValueError(f"layout {self.layout} is neither {CONTIGUOUS} nor {CHANNELS_LAST}")

    @property
    def rank(self) -> int:
        """The number of spatial dimensions."""
        return len(self.x) - 2

    @property
    def y(self) -> Shape:
        """The shape of the result."""
        axes = zip(self.x[2:], self.w[2:], self.stride, self.padding, self.dilation, strict=True)
        return (self.x[0], self.w[0], *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes))

    @property
    def flops(self) -> int:
        return 2 * prod(self.y) * prod(self.w[1:])

    @property
    def bytes(self) -> int:
        """The size of input, weight and result together."""
        return (prod(self.x) + prod(self.w) + prod(self.y)) * ITEM_BYTES[self.dtype]


def dense_strides(shape: Shape, layout: str) -> Shape:
    """The strides of a tensor without gaps in `layout`."""
    if layout == CHANNELS_LAST:
        batch, *spatial, _ = dense_strides((shape[0], *shape[2:], shape[1]), CONTIGUOUS)
        return (batch, 1, *spatial)
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
