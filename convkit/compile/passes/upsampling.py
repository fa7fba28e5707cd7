"""Nearest upsampling and a convolution become one transposed convolution.

Upsampling by s is a transposed convolution with s ones. So a kernel of k taps becomes one of k + s - 1, of which each
output uses one in s: for 2× and 3×3, that is 4/9 of the work.
"""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from ...problem import Shape
from ...torch_internals import leaves, surely_equal
from ..fusion import Fusion
from ..graph import bind, is_constant, is_tensor, value

_COPIES = ("to", "type_as", "float", "half", "bfloat16", "contiguous")
_FACTORS = (1, 2, 3, 4, 8)  # torch finds the source of a pixel in fp32, which is exact for these


def absorb(fusion: Fusion) -> None:
    after, node = _through_copies(fusion.x)
    rest = dict.fromkeys(["align_corners", "recompute_scale_factor", "antialias"])
    if not (given := bind(node, (F.interpolate,), input=None, size=None, scale_factor=None, mode="nearest", **rest)):
        return
    before, source = _through_copies(given["input"])
    if any(len(copy.users) > 1 for copy in before):
        before, source = [], given["input"]
    nodes, spec, kernel = [*before, node, *after], fusion.spec, value(fusion.w).shape[2:]
    if given["mode"] not in ("nearest", "nearest-exact") or not (factors := _factors(node, given)):
        fusion.refuse("upsampling", "it is not nearest, by 2, 3, 4 or 8")
    elif spec.transposed or spec.uneven or {*spec.stride, *spec.dilation} != {1}:
        fusion.refuse("upsampling", "the convolution is strided, dilated, transposed or unevenly padded")
    elif max(kernel) == 1 or any(map(int.__ge__, spec.padding, kernel)):
        fusion.refuse("upsampling", "the kernel is too small")
    elif not all(_loses_nothing(value(source).dtype, value(n).dtype, value(fusion.convolution).dtype) for n in nodes):
        fusion.refuse("upsampling", "a cast around it rounds")
    elif fusion.absorb_before("upsampling", nodes, source):
        padding = tuple(k - 1 - p for k, p in zip(kernel, spec.padding, strict=True))
        fusion.spec = replace(spec, stride=factors, padding=padding, padding_end=padding, transposed=True)
        fusion.upsampling = factors


def weight(w: Any, shape: Shape, factors: Shape, groups: int) -> Any:
    """The transposed convolution's weight, from the plain one's of this shape."""
    w = w.flip(list(range(2, len(shape))))
    for axis, factor in enumerate(factors):
        later = [0, 0] * (len(factors) - 1 - axis)
        w = sum(F.pad(w, [*later, shift, factor - 1 - shift]) for shift in range(factor))
    return w.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def _through_copies(node: Node) -> tuple[list[Node], Node]:
    """The casts and copies that lead to the node, in order, and what they start from."""
    copies: list[Node] = []
    while node.op == "call_method" and node.target in _COPIES and isinstance(source := node.args[0], Node):
        if not is_tensor(source) or value(source).device != value(node).device:
            break
        copies, node = [node, *copies], source
    return copies, node


def _factors(node: Node, given: dict[str, Any]) -> Shape | None:
    if not is_tensor(given["input"]):
        return None
    sizes = zip(value(given["input"]).shape[2:], value(node).shape[2:], strict=True)
    factors = tuple(next((f for f in _FACTORS if surely_equal([small * f], [large])), 0) for small, large in sizes)
    asked = given["scale_factor"] or ()
    if not is_constant(asked) or any(factor % 1 for factor in leaves(asked)):  # 2.1 may give the size of 2
        return None
    return factors if min(factors) > 0 and max(factors) > 1 else None


def _loses_nothing(source: torch.dtype, through: torch.dtype, result: torch.dtype) -> bool:
    return source.is_floating_point and through in (result, torch.promote_types(source, through))
