"""The torch operators `convkit::convolution` and `convkit::convolution_backward`, which a compiler can trace.

Eager calls go round them: torch's dispatcher costs more than a small convolution.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import choice, dispatch
from ..describe import describe, explicit_padding, per_axis
from ..torch_internals import has_own_operators, is_transformed, suggest_memory_format
from .gradients import Gradients

_gradients: dict[tuple[Any, ...], Gradients] = {}


def convolve(rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: dispatch.Options) -> Tensor:
    """Does the work of `dispatch.convolve` while a compiler traces the call.

    Under "auto" the compiler gets torch's operator, which it can fuse, unless torch gets the layer wrong. An exported
    program must run without convkit, so it gets only torch's operators.
    """
    choice.check_name(backend)
    if backend == "auto":
        if torch.compiler.is_exporting() or has_own_operators(w):
            return dispatch.by_torch_portably(rank, x, w, bias, options)
        if not dispatch.is_suspect(rank, x, w, bias, options):
            return dispatch.by_torch(rank, x, w, bias, options)
        if is_transformed() or not dispatch.are_plain(x, w, bias):  # which our operator does not take
            return dispatch.by_torch_safely(rank, x, w, bias, options)
    if x.dim() == rank + 1:
        return convolve(rank, backend, x.unsqueeze(0), w, bias, options).squeeze(0)
    stride, dilation, transposed = per_axis(options[0], rank), per_axis(options[2], rank), len(options) > 4
    padding, appended = explicit_padding(options[1], w.shape[2:], stride, dilation)
    x, w, bias = dispatch.autocast(x), dispatch.autocast(w), None if bias is None else dispatch.autocast(bias)
    x = torch.constant_pad_nd(x, appended) if appended else x
    output_padding = per_axis(options[4] if transposed else 0, rank)
    return convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, options[3], backend)


@torch.library.custom_op("convkit::convolution", mutates_args=())
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    backend: str,
) -> Tensor:
    """The operator that a compiler cannot look into. It takes the arguments of `torch.convolution`, and the backend."""
    options: dispatch.Options = (stride, padding, dilation, groups)
    if transposed:
        options += (output_padding,)
    with torch.no_grad():
        return _in_format(dispatch.convolve(x.dim() - 2, backend, x, w, bias, options), _format(x, w))


@torch.library.custom_op("convkit::convolution_backward", mutates_args=())
def convolution_backward(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    backend: str,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """Returns the gradients of input, weight and bias, leaving out those that are not `wanted`."""
    options: dispatch.Options = (tuple(stride), tuple(padding), tuple(dilation), groups)
    if transposed:
        options += (tuple(output_padding),)
    key = (backend, dispatch.signature(x), w.shape, w.stride(), options)
    gradients = _gradients.get(key) or dispatch.remember(
        _gradients, key, x, Gradients(backend, describe(x.dim() - 2, x, w, None, *options)[0])
    )
    with torch.no_grad():
        found = gradients(dy, x, w, tuple(wanted))
    formats = (_format(x, w), _format(w, w), torch.contiguous_format)
    return [_in_format(g, form) for g, form, want in zip(found, formats, wanted, strict=True) if want and g is not None]


def _format(x: Tensor, w: Tensor) -> torch.memory_format:
    """Returns the result's memory format by torch's usual rule.

    The exact format depends on torch's choice of kernel, which a compiler cannot ask for.
    """
    form = suggest_memory_format(x)
    return suggest_memory_format(w) if form == torch.contiguous_format else form


def _in_format(tensor: Tensor, form: torch.memory_format) -> Tensor:
    """The tensor with exactly the strides that the compiler was told, even along a dimension of size 1."""
    strides = torch.empty(tensor.shape, device="meta", memory_format=form).stride()
    if tensor.stride() == strides:
        return tensor
    return tensor.contiguous(memory_format=form).as_strided(tensor.shape, strides).detach()


def _empty(like: Tensor, shape: Sequence[int], form: torch.memory_format) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=form)


@convolution.register_fake
def _fake_convolution(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return _empty(x, torch.convolution(x, w, bias, *options[:-1]).shape, _format(x, w))


@convolution_backward.register_fake
def _fake_convolution_backward(dy: Tensor, x: Tensor, w: Tensor, *options: Any) -> list[Tensor]:
    every = (_empty(x, x.shape, _format(x, w)), _empty(w, w.shape, _format(w, w)), dy.new_empty(dy.shape[1]))
    return [gradient for gradient, want in zip(every, options[-1], strict=True) if want]


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[3:]


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    found = iter(convolution_backward(dy, *ctx.saved_tensors, *ctx.options, wanted))
    return *(next(found) if want else None for want in wanted), *[None] * len(ctx.options)


convolution.register_autograd(_backward, setup_context=_save_for_backward)
