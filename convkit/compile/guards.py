"""Keep the compiler away from the calls that it, or the kernel that it would call, is known to get wrong.

Each such node becomes one operator with the same result. Nothing else changes, so this is safe in any graph.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, Node

from .. import dispatch
from ..backends import torch_faults
from ..dispatch.operators import convolution
from ..dispatch.suspects import may_meet_fault
from ..steps.calls import is_constant
from ..torch_internals import has_own_operators, leaves, size_hint, suggest_memory_format
from . import convolutions, with_torch
from .graph import is_empty, is_tensor, value
from .library import define_traced
from .passes.upsampling import read_nearest
from .spec import Spec
from .text import parse, write


def guard_convolution(node: Node) -> str | None:
    """Hands the layer to `auto` if torch's kernel may get it wrong. Returns the reason, or None if nothing changed."""
    if reason := _guard_subclass(node):
        return reason
    with contextlib.suppress(convolutions.LeftAloneError):
        x, w, bias, spec = convolutions.read(node)
        shape, result = value(x).shape, value(node)
        batched = shape if len(shape) == spec.rank + 2 else (1, *shape)
        if not is_empty(x) and (reason := fault(spec, batched, value(w).shape, result)):
            _retarget(node, _guarded, x, w, bias, result.dtype, suggest_memory_format(result), write(spec))
            return reason
    return None


def _guard_subclass(node: Node) -> str | None:
    """Guards a layer on a tensor subclass, which our operator cannot take, by a detour through torch's operators."""
    given = convolutions.arguments(node)
    tensors = [given.pop(key, None) for key in ("input", "weight", "bias")]
    x, w, bias = (value(tensor) if isinstance(tensor, Node) else None for tensor in tensors)
    if x is None or w is None or not is_constant(given) or not any(map(has_own_operators, (x, w))):
        return None
    names = ["stride", "padding", "dilation", "groups"]
    if given["transposed"]:
        names.append("output_padding")
    rank, options = w.dim() - 2, tuple(given[name] for name in names)
    if not dispatch.is_suspect(rank, x, w, bias, options):
        return None
    _retarget(node, dispatch.by_torch_safely, rank, *tensors, options)
    return "oneDNN cannot be trusted with it"


def fault(spec: Spec, x: Sequence[Any], w: Sequence[int], result: Tensor) -> str | None:
    """Returns why torch's kernel may get the layer wrong in channels-last, which the compiler may choose, or None."""
    if not result.is_cpu:
        return None
    if spec.uneven:
        sides = zip(x[2:], spec.padding, spec.padding_end, strict=True)
        x, spec = (*x[:2], *(size + before + after for size, before, after in sides)), spec.unpadded
    if all(type(size) is int for size in x[2:]):
        problem = spec.call(x, w, False, result.dtype, result.device).problem
        return torch_faults.find(problem, result.device, backward=result.requires_grad)
    options: dispatch.Options = (spec.stride, spec.padding, spec.dilation, spec.groups)
    if spec.transposed:
        options += (spec.output_padding,)
    suspect = may_meet_fault(spec.rank, x, w, result.dtype, options, backward=result.requires_grad)
    return "oneDNN cannot be trusted with every size that this dynamic one stands for" if suspect else None


def guard_upsampling(graph: Graph) -> list[Node]:
    """Gives nearest upsampling by a fraction to eager torch's kernel, and returns those nodes.

    That kernel disregards the factor along an axis that keeps or doubles its size, and Inductor does not.
    """
    guarded = []
    for node in graph.nodes:
        found = read_nearest(node)
        if not found or not is_tensor(found.input) or not is_constant(found.scale_factor):
            continue
        factors = [float(factor) for factor in leaves(found.scale_factor or ())]
        if any(factor % 1 for factor in factors) and size_hint(value(node).numel()):
            factors *= (value(node).dim() - 2) // len(factors)
            _retarget(node, torch.ops.convkit.nearest.default, found.input, factors, found.exact, value(node).dtype)
            guarded.append(node)
    return guarded


def _retarget(node: Node, operator: Any, *arguments: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", operator, arguments, {}


def _convolve(x: Tensor, w: Tensor, bias: Any, dtype: torch.dtype, form: torch.memory_format, text: str) -> Tensor:
    spec = parse(text)
    if x.dim() == spec.rank + 1:
        return _convolve(x.unsqueeze(0), w, bias, dtype, torch.contiguous_format, text).squeeze(0)
    if spec.uneven:
        x, spec = F.pad(x, with_torch.padding(spec)), spec.unpadded
    options = (spec.stride, spec.padding, spec.dilation, spec.transposed, spec.output_padding, spec.groups)
    y = convolution(x.to(dtype), w.to(dtype), None if bias is None else bias.to(dtype), *options, "auto")
    return y.contiguous(memory_format=form)


_guarded = define_traced(
    "guarded_convolution(Tensor x, Tensor w, Tensor? bias, ScalarType dtype, MemoryFormat form, str spec) -> Tensor",
    _convolve,
)


def _interpolate(x: Tensor, factors: Sequence[float], exact: bool, dtype: torch.dtype) -> Tensor:
    y = F.interpolate(x, scale_factor=tuple(factors), mode="nearest-exact" if exact else "nearest")
    return y.to(dtype).clone(memory_format=suggest_memory_format(x))


def _interpolate_backward(dy: Tensor, size: Sequence[int], factors: Sequence[float], exact: bool) -> Tensor:
    name = f"{'_upsample_nearest_exact' if exact else 'upsample_nearest'}{len(factors)}d_backward"
    return getattr(torch.ops.aten, name)(dy, dy.shape[2:], size, *factors).contiguous()


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = (inputs[0].shape, *inputs[1:3])


_nearest = torch.library.custom_op("convkit::nearest", _interpolate, mutates_args=())
_nearest_backward = torch.library.custom_op("convkit::nearest_backward", _interpolate_backward, mutates_args=())
_nearest.register_fake(_interpolate)
_nearest_backward.register_fake(lambda dy, size, *_: dy.new_empty(size))
_nearest.register_autograd(
    lambda ctx, dy: (_nearest_backward(dy, *ctx.arguments), None, None, None), setup_context=_save_for_backward
)
