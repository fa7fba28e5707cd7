"""A fused convolution in training. Each of its gradients goes to the kernel that is expected to be the faster."""

from dataclasses import replace
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends import triton
from ..backends.call import Call, UnsupportedError
from . import operators, with_torch
from .placement import HOST_TIME
from .spec import Runner, Spec
from .text import write

_NARROW_ROW = 16  # channels: the fewest that the tensor cores' kernels load at full speed


class Convolution(torch.autograd.Function):
    """A convolution with at most a residual as its epilogue. The weight has the parameter's own type and layout.

    AOTAutograd traces through it, so the compiled graphs call the bare operators, and Inductor fuses the rest.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, residual: Any, spec: Spec, runner: Runner) -> Any:
        x, w = with_torch.channels_last(x), with_torch.channels_last(weight.to(x.dtype))
        operands = [] if residual is None else [residual]
        ctx.spec, ctx.weight_dtype = spec.bare, weight.dtype
        ctx.contiguous_strides = weight.stride() if weight.is_contiguous() else None
        ctx.save_for_backward(x, w)
        if runner is Runner.OURS:
            return operators.fused_convolution(x, w, bias, operands, write(spec), None)[0]
        return with_torch.convolve(spec, x, w, bias, operands)[0].detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        spec, (x, w), (*wanted, wants_residual) = ctx.spec, ctx.saved_tensors, ctx.needs_input_grad[:4]
        dy, padding = with_torch.channels_last(dy), with_torch.padding(spec) if spec.uneven else []
        if padding:  # the gradients' kernels pad both sides alike
            x, spec = with_torch.channels_last(F.pad(x, padding)), spec.unpadded
        dx = _our_input_gradient(spec, dy, x, w) if wanted[0] else None
        dw, db = _our_weight_gradient(spec, dy, x, w, wanted[2]) if wanted[1] else (None, None)
        left = [wanted[0] and dx is None, wanted[1] and dw is None, False]
        if any(left):
            torchs = with_torch.gradients(spec, dy, x, w, left)
            dx, dw = torchs[0] if left[0] else dx, torchs[1] if left[1] else dw
        if wanted[2] and db is None:
            db = dy.sum([0, *range(2, dy.dim())])
        if padding and dx is not None:
            dx = F.pad(dx, [-side for side in padding])
        if dw is not None:  # with other strides than the parameter's, autograd or DDP would copy it once more
            if ctx.contiguous_strides and dw.stride() != ctx.contiguous_strides:
                dw = dw.contiguous().as_strided(dw.shape, ctx.contiguous_strides)
            dw = dw.to(ctx.weight_dtype)
        return dx, dw, db, dy if wants_residual else None, None, None


def _our_input_gradient(spec: Spec, dy: Tensor, x: Tensor, w: Tensor) -> Tensor | None:
    """Returns the input's gradient, or None to leave it to torch. It is the adjoint convolution, and can take steps."""
    adjoint = _adjoint(spec, x, w)
    if adjoint is None:
        return None
    call = adjoint.call(dy.shape, w.shape, False, x.dtype, x.device)
    if not (_wins(call) or triton.fuses_all_steps(call)):  # those layers are about level with cuDNN even without steps
        return None
    return operators.fused_convolution(dy, w, None, [], write(adjoint), None)[0]


def _our_weight_gradient(spec: Spec, dy: Tensor, x: Tensor, w: Tensor, bias: bool) -> tuple[Any, Any]:
    """The gradients of weight and bias. Each is None if it is left to torch."""
    if spec.transposed:  # use the adjoint's weight gradient, with input and result swapped
        adjoint = _adjoint(spec, x, w)
        return (_our_weight_gradient(adjoint, x, dy, w, False)[0] if adjoint else None), None
    if _is_stem(spec, x, w):
        return _stem_gradient(spec, dy, x, w, bias)
    if not _wins(spec.call(x.shape, w.shape, False, x.dtype, x.device).for_weight_gradient(bias)):
        return None, None
    dw, *db = operators.weight_gradient(x, dy, w.shape, bias, write(spec))
    return dw, db[0] if db else None


def _adjoint(spec: Spec, x: Tensor, w: Tensor) -> Spec | None:
    """The convolution from the result's shape to the input's, if there is one that holds for all dynamic sizes."""
    if not spec.transposed and max(spec.stride) > 1 and not all(type(size) is int for size in x.shape[2:]):
        return None
    problem = spec.call(x.shape, w.shape, False, x.dtype, x.device).problem
    if problem.adjoint.y != problem.x:  # see `Problem.adjoint`
        return None
    return replace(spec, transposed=not spec.transposed, output_padding=problem.adjoint.extra)


def _is_stem(spec: Spec, x: Tensor, w: Tensor) -> bool:
    """Whether this is a strided layer with so few channels that a stride's worth of pixels fits in a narrow row."""
    overlaps = all(taps > stride for taps, stride in zip(w.shape[2:], spec.stride, strict=True))
    plain = spec.groups == 1 and max(spec.dilation) == 1 and x.element_size() == 2
    return plain and overlaps and prod(spec.stride) > 1 and w.size(1) * prod(spec.stride) <= _NARROW_ROW


def _stem_gradient(spec: Spec, dy: Tensor, x: Tensor, w: Tensor, bias: bool) -> tuple[Any, Any]:
    """Computes a stem's weight gradient by space-to-depth, which makes it a layer of stride 1 with fewer taps."""
    rank, (filters, channels, *kernel) = spec.rank, w.shape
    taps = [-(-size // stride) for size, stride in zip(kernel, spec.stride, strict=True)]
    steps = [size + more - 1 for size, more in zip(dy.shape[2:], taps, strict=True)]
    padding: list[Any] = []
    split: list[Any] = []
    for size, count, stride, before in zip(x.shape[2:], steps, spec.stride, spec.padding, strict=True):
        padding, split = [before, count * stride - size - before, *padding], [*split, count, stride]
    outer, inner = range(1, 1 + 2 * rank, 2), range(2, 2 + 2 * rank, 2)
    pixels = F.pad(x, padding).movedim(1, -1).reshape(x.size(0), *split, channels)
    rows = pixels.permute(0, *outer, *inner, -1).flatten(1 + rank)
    rows = with_torch.channels_last(F.pad(rows, [0, _NARROW_ROW - rows.size(-1)]).movedim(-1, 1))

    unstrided = replace(spec.unpadded, stride=(1,) * rank)
    dw, db = _our_weight_gradient(unstrided, dy, rows, w.new_empty(filters, _NARROW_ROW, *taps), bias)
    if dw is None:
        return None, None
    dw = dw.movedim(1, -1)[..., : channels * prod(spec.stride)].reshape(filters, *taps, *spec.stride, channels)
    in_turns = [axis for first in range(1, 1 + rank) for axis in (first, first + rank)]
    dw = dw.permute(0, *in_turns, -1).reshape(filters, *map(int.__mul__, taps, spec.stride), channels)
    return with_torch.channels_last(dw[(slice(None), *map(slice, kernel))].movedim(-1, 1)), db


def _wins(call: Call) -> bool:
    try:
        return triton.is_expected_to_win(call, HOST_TIME)
    except UnsupportedError:
        return False
