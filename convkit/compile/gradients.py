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
from ..problem import CHANNELS_LAST, Shape, dense_strides
from . import with_torch
from .spec import Spec, parse

_prepared: dict[tuple[Any, ...], tuple[Gradients, tuple[Shape, ...]]] = {}


class Convolution(torch.autograd.Function):
    """A fused convolution with its gradients.

    AOTAutograd traces through it, so the compiled graphs call the bare operators, and Inductor fuses the rest.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, spec: str, ours: bool) -> tuple[Tensor, ...]:
        y, *statistics = torch.ops.convkit.fused_convolution(x, w, bias, None, spec, None)
        ctx.spec, ctx.ours = parse(spec), ours
        ctx.save_for_backward(x, w)
        ctx.mark_non_differentiable(*statistics)  # the norm's own backward pass accounts for them
        return y, *statistics

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        spec, (x, w), wanted = ctx.spec, ctx.saved_tensors, ctx.needs_input_grad[:3]
        padding = with_torch.padding(spec) if spec.uneven else []
        tensors = [with_torch.lifted(tensor, spec.rank) for tensor in (dy, F.pad(x, padding) if padding else x, w)]
        if ctx.ours:
            found = iter(torch.ops.convkit.convolution_gradients(*tensors, _plain(spec).text, wanted))
            dx, dw, db = (next(found) if want else None for want in wanted)
        else:
            dx, dw, db = with_torch.gradients(_plain(spec), tensors, wanted)
        dx, dw = (t.squeeze(2) if spec.rank == 1 and t is not None else t for t in (dx, dw))
        if padding and dx is not None:
            dx = F.pad(dx, [-side for side in padding])
        return dx, dw, db, None, None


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
    """The wanted gradients of input, weight and bias, channels-last, each on the faster kernel."""
    key = (spec, x.shape, w.shape, x.dtype, x.device, settings())
    gradients, strides = _prepared.get(key) or dispatch.remember(_prepared, key, x, _prepare(x, w, spec))
    found: list[Any] = gradients(dy, x, w, tuple(wanted))
    return [
        gradient if gradient.stride() == declared else _restrided(gradient, declared)
        for gradient, declared, want in zip(found, strides, wanted, strict=True)
        if want
    ]


def results(dy: Tensor, x: Tensor, w: Tensor, spec: str, wanted: Sequence[bool]) -> list[Tensor]:
    every = zip((x.shape, w.shape, dy.shape[1:2]), _strides(x, w), wanted, strict=True)
    return [x.new_empty_strided(shape, strides) for shape, strides, want in every if want]


def _prepare(x: Tensor, w: Tensor, spec: str) -> tuple[Gradients, tuple[Shape, ...]]:
    return Gradients("auto", parse(spec).call(x.shape, w.shape, False, x.dtype, x.device)), _strides(x, w)


def _strides(x: Tensor, w: Tensor) -> tuple[Shape, ...]:
    return dense_strides(x.shape, CHANNELS_LAST), dense_strides(w.shape, CHANNELS_LAST), (1,)


def _restrided(tensor: Tensor, strides: Shape) -> Tensor:
    """The tensor with exactly these strides: the compiler checks them even along a dimension of size 1."""
    return in_layout(tensor, CHANNELS_LAST).as_strided(tensor.shape, strides).detach()
