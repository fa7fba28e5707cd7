"""Nearest upsampling and a convolution become one transposed convolution.

Upsampling by s is a transposed convolution with s ones. So a kernel of k taps becomes one of k + s - 1, of which each
output uses one in s: for 2× and 3×3, that is 4/9 of the work.
"""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from ...backends.access import Border
from ...problem import Shape
from ...steps.calls import bind, is_constant, spelling
from ...steps.normalization import Normalize
from ...torch_internals import leaves, surely_equal
from ..fusion import ConvolutionFusion
from ..graph import is_tensor, value
from ..spec import Runner

_COPIES = ("to", "type_as", "float", "half", "bfloat16", "contiguous")
_FACTORS = (1, 2, 3, 4, 8)  # torch finds the source of a pixel in fp32, which is exact for these
_OPERATORS = [f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)]


class Nearest(NamedTuple):
    input: Any
    scale_factor: Any  # None if the sizes alone say which pixels are taken
    exact: bool
    has_size: bool


def read_nearest(node: Node) -> Nearest | None:
    """Returns the node's arguments if it is nearest upsampling, and otherwise None."""
    if given := bind(node, _OPERATORS, input=None, output_size=None, scale_factors=None):
        exact = "exact" in str(spelling(node))
        return Nearest(given["input"], given["scale_factors"], exact, given["output_size"] is not None)
    given = _interpolation(node)
    if not given or given["mode"] not in ("nearest", "nearest-exact"):
        return None
    factor = None if given["recompute_scale_factor"] else given["scale_factor"]
    return Nearest(given["input"], factor, given["mode"] == "nearest-exact", given["size"] is not None)


def absorb(fusion: ConvolutionFusion) -> None:
    after, node = _through_copies(fusion.x)
    nearest = read_nearest(node)
    if not nearest or not (factors := whole_factors(node, nearest)):
        if nearest or _interpolation(node):
            fusion.refuse("upsampling", "it is not nearest, by 2, 3, 4 or 8")
        return
    before, source = _through_copies(nearest.input)
    if any(len(copy.users) > 1 for copy in before):
        before, source = [], nearest.input
    nodes = [*before, node, *after]
    spec, kernel, result = fusion.geometry, value(fusion.w).shape[2:], value(fusion.node)
    may_overflow = _may_overflow(fusion, factors)
    if spec.transposed or spec.uneven or {*spec.stride, *spec.dilation} != {1}:
        fusion.refuse("upsampling", "the convolution is strided, dilated, transposed or unevenly padded")
    elif spec.access.border is not Border.CONSTANT:
        fusion.refuse("upsampling", "the padding is not zeros")
    elif max(kernel) == 1 or any(map(int.__ge__, spec.padding, kernel)):
        fusion.refuse("upsampling", "the kernel is too small")
    elif not all(_loses_nothing(value(source).dtype, value(n).dtype, result.dtype) for n in nodes):
        fusion.refuse("upsampling", "a cast around it rounds")
    elif fusion.runner is Runner.TORCH and result.is_cpu and result.dtype != torch.float32:
        fusion.refuse("upsampling", "torch's transposed kernels for the CPU may add in half precision")
    elif may_overflow and fusion.training:
        fusion.refuse("upsampling", "sums of its weights may overflow fp16")
    elif fusion.absorb_before("upsampling", nodes, source):
        padding = tuple(k - 1 - p for k, p in zip(kernel, spec.padding, strict=True))
        fusion.geometry = replace(spec, stride=factors, padding=padding, padding_end=padding, transposed=True)
        fusion.upsampling, fusion.scales_down = factors, may_overflow
        if may_overflow:
            fusion.steps.append(Normalize())


def weight(w: Tensor, factors: Shape, groups: int) -> Tensor:
    """The transposed convolution's weight, from the plain one's."""
    w = w.flip(list(range(2, w.dim())))
    for axis, factor in enumerate(factors):
        later = [0, 0] * (len(factors) - 1 - axis)
        first, *others = (F.pad(w, [*later, shift, factor - 1 - shift]) for shift in range(factor))
        w = sum(others, first)
    return w.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def scaled_down(w: Tensor, bias: Any, dtype: torch.dtype, groups: int) -> tuple[Tensor, Any, list[Tensor]]:
    """Divides a transposed layer's weight and bias by the power of two that makes the weight fit `dtype`.

    That factor is nearly always 1. The third result holds the vectors of a `Normalize` that multiplies it back in.
    """
    factor = (w.abs().max() / torch.finfo(dtype).max).nan_to_num(1, 1).log2().ceil().clamp(min=0).exp2()
    zeros = w.new_zeros(1, w.size(1) * groups)
    return w / factor, None if bias is None else bias / factor, [zeros, zeros + factor, zeros]


def _may_overflow(fusion: ConvolutionFusion, factors: Shape) -> bool:
    """Whether a weight of the transposed layer may not fit fp16. It is the sum of up to `prod(factors)` weights."""
    if value(fusion.node).dtype != torch.float16:
        return False
    w = fusion.context.real.get(fusion.w) if fusion.context.frozen and fusion.w.op == "get_attr" else None
    return w is None or not w.abs().max().item() * prod(factors) <= torch.finfo(torch.float16).max


def _interpolation(node: Node) -> dict[str, Any] | None:
    rest = dict.fromkeys(["align_corners", "recompute_scale_factor", "antialias"])
    return bind(node, ("interpolate",), input=None, size=None, scale_factor=None, mode="nearest", **rest)


def _through_copies(node: Node) -> tuple[list[Node], Node]:
    """The casts and copies that lead to the node, in order, and what they start from."""
    copies: list[Node] = []
    while spelling(node) in _COPIES and node.args and isinstance(source := node.args[0], Node):
        if not is_tensor(source) or value(source).device != value(node).device:
            break
        copies, node = [node, *copies], source
    return copies, node


def whole_factors(node: Node, nearest: Nearest) -> Shape | None:
    """How often each pixel is repeated along each axis, if that is one of `_FACTORS`."""
    if not is_tensor(nearest.input):
        return None
    sizes = zip(value(nearest.input).shape[2:], value(node).shape[2:], strict=True)
    factors = tuple(next((f for f in _FACTORS if surely_equal([small * f], [large])), 0) for small, large in sizes)
    if asked := leaves(nearest.scale_factor or ()):
        if not is_constant(asked) or not set(_FACTORS).issuperset(asked):  # a factor of 2.1 may give the same size as 2
            return None
        if not nearest.has_size:  # the dynamic sizes that Dynamo works out from a float do not show it
            factors = tuple(map(int, asked * len(factors) if len(asked) == 1 else asked))
    return factors if min(factors) > 0 and max(factors) > 1 else None


def _loses_nothing(source: torch.dtype, through: torch.dtype, result: torch.dtype) -> bool:
    """Whether a cast from `source` to `result` gives the same if it goes through that other type."""
    return source.is_floating_point and through in (result, torch.promote_types(source, through))
