"""Max pooling and its gradient, for the compiler backend."""

from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

import torch

from ...problem import CHANNELS_LAST, Shape, dense_strides
from ..call import UnsupportedError
from .kernels.pooling import max_pool, max_pool_gradient
from .planning.builder import Launches
from .planning.geometry import MAX_INDEX, ceil_div, power_of_two
from .planning.launch import Buffer, Launch, Pointer
from .runtime.runner import Output, buffers_runner
from .select import gpu_for


@dataclass(frozen=True)
class Tile:
    kernel: Shape
    stride: Shape
    padding: Shape
    pixels: int
    channels: int
    align: int  # divides the channels

    @property
    def windows(self) -> Shape:
        """The most windows that one pixel lies in, along each axis."""
        return tuple(map(ceil_div, self.kernel, self.stride))


class Sizes(NamedTuple):
    samples: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int


def prepare(x: Shape, y: Shape, window: tuple[Shape, ...], like: torch.Tensor, gradient: bool) -> Any:
    """Returns the runner of max pooling, or with `gradient` that of its backward pass. Raises UnsupportedError.

    The forward runner takes the input, and returns the result and the tap that won in each window. The backward runner
    takes the result's gradient and those winners. `window` is the kernel, stride and padding.
    """
    if x[0] * prod(x[2:]) > MAX_INDEX // 2:
        raise UnsupportedError("it counts pixels in 32 bits")
    dtype, written = str(like.dtype).removeprefix("torch."), x if gradient else y
    channels = power_of_two(x[1], most=64)
    tile = Tile(*window, 2048 // channels, channels, gcd(x[1], 8))  # type: ignore[call-arg, arg-type]
    source, target = Pointer(Buffer.X, dtype), Pointer(Buffer.Y, dtype)
    outputs = {Buffer.Y: Output(written, dense_strides(written, CHANNELS_LAST), like.dtype)}
    args: dict[str, Any] = {"shape": Sizes(*x, *y[2:]), "T": tile}
    if gradient:
        plane = prod(
            ceil_div(size + pad, step) for size, pad, step in zip(x[2:], tile.padding, tile.stride, strict=True)
        )
        args |= {"dy": source, "winners": Pointer(Buffer.W, "int8"), "dx": target}
    else:
        plane = prod(y[2:])
        args |= {"x": source, "y": target, "winners": Pointer(Buffer.KEPT, "int8")}
        outputs[Buffer.KEPT] = outputs[Buffer.Y]._replace(dtype=torch.int8)
    blocks = ceil_div(x[0] * plane, tile.pixels) * ceil_div(x[1], channels)
    launches = Launches(gpu_for(like.device))
    launches.add(Launch(max_pool_gradient if gradient else max_pool, (blocks, 1), args, warps=8))
    run = buffers_runner(launches.plan(), like.device, [CHANNELS_LAST] * Buffer.Y, outputs)
    return lambda given, winners=None: run(given, winners, None, ())
