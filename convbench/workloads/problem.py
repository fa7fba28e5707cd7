"""The benchmarks' description of a convolution. The library has its own, which changes from commit to commit."""

from dataclasses import dataclass, fields
from math import prod
from typing import Any

Shape = tuple[int, ...]

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
CONTIGUOUS = "contiguous"
CHANNELS_LAST = "channels_last"


@dataclass(frozen=True)
class Problem:
    """A valid, batched convolution. Shapes are in torch's order, whatever the layout.

    An `output_padding` of all zeros is kept as (), so that equal problems compare equal.
    """

    x: Shape
    w: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    dtype: str = "float32"
    bias: bool = False
    layout: str = CONTIGUOUS
    transposed: bool = False
    output_padding: Shape = ()

    def __post_init__(self) -> None:
        if len(self.x) not in (3, 4, 5) or len(self.w) != len(self.x):
            raise ValueError(f"x {self.x} and w {self.w} must both have 3, 4 or 5 dimensions")
        if self.x[0] < 0 or min(self.x[1:] + self.w) < 1:
            raise ValueError(f"x {self.x} and w {self.w} must have positive sizes")
        for name, least in (("stride", 1), ("padding", 0), ("dilation", 1)):
            values = getattr(self, name)
            if len(values) != self.rank or min(values) < least:
                raise ValueError(f"{name} {values} must be {self.rank} numbers, each {least} or more")
        self._check_output_padding()
        if self.groups < 1 or self.w[0] % self.groups:
            divided = "channels" if self.transposed else "filters"
            raise ValueError(f"{self.w[0]} {divided} do not divide into {self.groups} groups")
        channels = self.w[0] if self.transposed else self.w[1] * self.groups
        if self.x[1] != channels:
            raise ValueError(f"x has {self.x[1]} channels, but w and groups need {channels}")
        if min(self.y[2:]) < 1 and self.transposed:
            raise ValueError(f"the padding {self.padding} leaves nothing of the result")
        if min(self.y[2:]) < 1:
            raise ValueError(f"the kernel {self.w[2:]} is larger than the padded input {self.x[2:]}")
        if self.dtype not in ITEM_BYTES:
            raise ValueError(f"dtype {self.dtype} is not one of {', '.join(ITEM_BYTES)}")
        if self.layout not in (CONTIGUOUS, CHANNELS_LAST):
            raise ValueError(f"layout {self.layout} is neither {CONTIGUOUS} nor {CHANNELS_LAST}")

    def _check_output_padding(self) -> None:
        extra = self.output_padding
        if any(extra) and not self.transposed:
            raise ValueError("only a transposed convolution has an output_padding")
        limits = map(max, self.stride, self.dilation)
        if len(extra) not in (0, self.rank) or any(not 0 <= n < limit for n, limit in zip(extra, limits, strict=False)):
            raise ValueError(f"output_padding {extra} must be {self.rank} numbers, each below the stride or dilation")
        if not any(extra):
            object.__setattr__(self, "output_padding", ())

    @property
    def rank(self) -> int:
        """The number of spatial dimensions."""
        return len(self.x) - 2

    @property
    def extra(self) -> Shape:
        """`output_padding` with a number for every axis."""
        return self.output_padding or (0,) * self.rank

    @property
    def y(self) -> Shape:
        """The shape of the result."""
        axes = zip(self.x[2:], self.w[2:], self.stride, self.padding, self.dilation, strict=True)
        if self.transposed:
            sizes = ((n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes)
            return (self.x[0], self.w[1] * self.groups, *map(int.__add__, sizes, self.extra))
        return (self.x[0], self.w[0], *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes))

    @property
    def flops(self) -> int:
        return 2 * prod(self.x if self.transposed else self.y) * prod(self.w[1:])

    @property
    def bytes(self) -> int:
        """The size of input, weight and result together."""
        return (prod(self.x) + prod(self.w) + prod(self.y)) * ITEM_BYTES[self.dtype]

    def given(self) -> dict[str, Any]:
        """Returns the fields that differ from their defaults, so that a new field changes no stored stamp."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}


def dense_strides(shape: Shape, layout: str) -> Shape:
    """The strides of a tensor without gaps in `layout`."""
    if layout == CHANNELS_LAST:
        batch, *spatial, _ = dense_strides((shape[0], *shape[2:], shape[1]), CONTIGUOUS)
        return (batch, 1, *spatial)
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
