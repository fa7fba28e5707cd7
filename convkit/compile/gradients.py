"""The backward pass of a fused convolution."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import dispatch
from ..backends.call import Call, in_layout
from ..describe import settings
from ..dispatch.gradients import Gradients
from ..problem import CHANNELS_LAST, dense_strides
from . import with_torch
from .spec import Spec, parse

_prepared: dict[tuple[Any, ...], Gradients] = {}


def keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.spec = parse(inputs[4])
    ctx.save_for_backward(*inputs[:2], *(output if ctx.spec.epilogue.statistics else ()))


def backward(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    """It is traced, so Inductor fuses all but the two convolutions with their neighbours."""
    spec, (x, w, *outputs), dy = ctx.spec, ctx.saved_tensors, gradients[0]
    if outputs:
        pixels = (..., *[None] * spec.rank)
        y, mean, (d_mean, d_variance) = outputs[0], outputs[1][0][pixels], gradients[1][pixels]
        dy = (dy + (d_mean + 2 * d_variance * (y - mean)) / y.shape[2:].numel()).to(y.dtype)
    padding = with_torch.padding(spec) if spec.uneven else []
    wanted = list(ctx.needs_input_grad[:2])
    tensors = [with_torch.lifted(tensor, spec.rank) for tensor in (dy, F.pad(x, padding) if padding else x, w)]
    found = iter(torch.ops.convkit.convolution_gradients(*tensors, _plain(spec).text, wanted) if any(wanted) else ())
    dx, dw = ((next(found).squeeze(2) if spec.rank == 1 else next(found)) if want else None for want in wanted)
    if padding and dx is not None:
        dx = F.pad(dx, [-side for side in padding])
    db = dy.sum([0, *range(2, dy.dim())]) if ctx.needs_input_grad[2] else None
    return dx, dw, db, *[None] * (len(ctx.needs_input_grad) - 3)


def _plain(spec: Spec) -> Spec:
    """What is left for the kernels, once the input has its uneven padding and 1D is lifted."""
    return (spec.unpadded if spec.uneven else spec).lifted


def call(spec: Spec, forward: Call) -> Call:
    """The call whose gradients `backward` will ask for."""
    p, height = forward.problem, [1] * (spec.rank == 1)
    sides = zip(p.x[2:], spec.padding, spec.padding_end, strict=True)
    x = (*p.x[:2], *height, *(size + (before + after) * spec.uneven for size, before, after in sides))
    return _plain(spec).call(x, (*p.w[:2], *height, *p.w[2:]), False, getattr(torch, p.dtype), forward.device)


def run(dy: Tensor, x: Tensor, w: Tensor, spec: str, wanted: Sequence[bool]) -> list[Tensor]:
    """The wanted ones of the input's and the weight's gradient, channels-last, each on the faster kernel."""
    key = (spec, x.shape, w.shape, x.dtype, x.device, settings())
    gradients = _prepared.get(key) or dispatch.remember(
        _prepared, key, x, Gradients("auto", parse(spec).call(x.shape, w.shape, False, x.dtype, x.device))
    )
    with torch.no_grad():
        found: list[Any] = gradients(dy, x, w, (*wanted, False))
    return [_as_declared(gradient) for gradient, want in zip(found, wanted, strict=False) if want]


def results(dy: Tensor, x: Tensor, w: Tensor, spec: str, wanted: Sequence[bool]) -> list[Tensor]:
    shapes = [tensor.shape for tensor, want in zip((x, w), wanted, strict=True) if want]
    return [x.new_empty_strided(shape, dense_strides(shape, CHANNELS_LAST)) for shape in shapes]


def _as_declared(tensor: Tensor) -> Tensor:
    """With the strides of `results`, even along a dimension of size 1."""
    strides = dense_strides(tensor.shape, CHANNELS_LAST)
    if tensor.stride() == strides:
        return tensor
    return in_layout(tensor, CHANNELS_LAST).as_strided(tensor.shape, strides).detach()
