"""Gives max pooling and nearest upsampling gradients that run at the speed of memory, in training on a GPU.

Inductor's gradient of pooling searches windows with 64-bit indices, and that of upsampling scatters with atomic
additions.
"""

from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from ...backends import triton
from ...describe import per_axis
from ...steps.calls import bind, is_constant
from ...torch_internals import size_hint
from ..graph import is_empty, is_tensor, memory_format, value
from ..library import define_traced
from ..pooling import Window, can_run, max_pool
from ..text import write
from .upsampling import read_nearest, whole_factors

_MAX_TAPS = 25
_MAX_PIXELS = 2**26  # at the first call, which leaves a dynamic size room below the kernels' 32 bits


class Resampling(NamedTuple):
    node: Node
    input: Node
    operator: Any
    options: tuple[Any, ...]


def find(graph: Graph, claimed: set[Node]) -> list[Resampling]:
    nodes = (node for node in graph.nodes if node not in claimed and is_tensor(node) and value(node).requires_grad)
    found = (_max_pool(node) or _nearest(node) for node in nodes if triton.is_tested_on(value(node).device))
    return [each for each in found if each and memory_format(each.node) and not is_empty(each.node)]


def _max_pool(node: Node) -> Resampling | None:
    rest = {"stride": None, "padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
    given = bind(node, ("max_pool2d",), input=None, kernel_size=None, **rest)
    if not given or not is_tensor(x := given.pop("input")) or not is_constant(given):
        return None
    if value(x).dim() != 4 or value(x).dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return None
    kernel, padding, dilation = (per_axis(given[key], 2) for key in ("kernel_size", "padding", "dilation"))
    if prod(kernel) > _MAX_TAPS or dilation != (1, 1) or size_hint(value(x)[:, 0].numel()) > _MAX_PIXELS:
        return None
    window = Window(kernel, per_axis(given["stride"] or kernel, 2), padding)
    if prod(window.stride) > _MAX_TAPS or is_empty(x) or not can_run(value(x), value(node), window):
        return None
    return Resampling(node, x, max_pool, (given["ceil_mode"], write(window)))


def _nearest(node: Node) -> Resampling | None:
    nearest = read_nearest(node)
    factors = whole_factors(node, nearest) if nearest else None
    return Resampling(node, nearest.input, _repeated, (factors, value(node).dtype)) if nearest and factors else None


class _Repeat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factors: list[int]) -> Tensor:
        ctx.factors = factors
        return F.interpolate(x, scale_factor=tuple(map(float, factors)))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        for axis, factor in reversed(list(enumerate(ctx.factors, 2))):
            dy = dy.unflatten(axis, (-1, factor))
        return dy.sum(list(range(3, dy.dim(), 2))), None


def _repeat(x: Tensor, factors: list[int], dtype: torch.dtype) -> Tensor:
    """Upsamples and casts to `dtype`, the type that Dynamo traced. The kernels that read the result rely on it."""
    return _Repeat.apply(x, factors).to(dtype)


_repeated = define_traced("repeated(Tensor x, int[] factors, ScalarType dtype) -> Tensor", _repeat)
