"""The operators through which a compiled graph calls our kernels.

Both return the result, channels-last, and then its statistics if the spec asks for them. The one for inference has no
gradient, and so costs less Python.
"""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import dispatch
from ..backends import triton
from ..backends.call import Call, UnsupportedError, in_layout
from ..backends.triton.config import FusedRunner
from ..describe import settings
from ..dispatch.operators import convolution_backward
from ..problem import CHANNELS_LAST, dense_strides
from ..torch_internals import disable_autocast
from . import with_torch
from .spec import Spec, parse

_library = torch.library.Library("convkit", "FRAGMENT")
_runners: dict[tuple[Any, ...], FusedRunner] = {}


def _run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, spec: str) -> list[Tensor]:
    key = (spec, x.shape, w.shape, x.dtype, x.device, bias is None, settings())
    run = _runners.get(key) or dispatch.remember(_runners, key, x, _prepare(parse(spec), x, w, bias))
    y, statistics = run(x, w, bias, residual)
    return [y] if statistics is None else [y, statistics]


def _prepare(spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None) -> FusedRunner:
    """A size that the graph was not compiled with may be one that our kernels do not take."""
    call = spec.call(x.shape, w.shape, bias is not None, x.dtype, x.device)
    try:
        if len(x) and not triton.missing(x.device):
            return triton.prepare_fused(call, spec.epilogue)
    except UnsupportedError:
        pass
    except Exception as error:  # such as a Triton release that cannot compile a kernel
        warnings.warn(f"convkit leaves {call.problem} to torch, after {error!r}", RuntimeWarning, stacklevel=2)
    return _torchs(spec, call)


def _torchs(spec: Spec, call: Call) -> FusedRunner:
    def run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        with torch.no_grad(), disable_autocast():
            y = in_layout(with_torch.convolve(spec, x, w, bias, residual), CHANNELS_LAST).as_strided(*call.result)
            if not spec.epilogue.statistics:
                return y.detach(), None
            variance, mean = torch.var_mean(y.float().flatten(2), 2, correction=0)
            return y.detach(), torch.stack([mean, variance])

    return run


def _results(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, spec: str) -> list[Tensor]:
    s = parse(spec)
    axes = zip(x.shape[2:], w.shape[2:], s.stride, s.padding, s.padding_end, s.dilation, s.output_padding, strict=True)
    sizes = [
        (n - 1) * step - before - after + d * (k - 1) + 1 + extra
        if s.transposed
        else (n + before + after - d * (k - 1) - 1) // step + 1
        for n, k, step, before, after, d, extra in axes
    ]
    shape = (x.shape[0], w.shape[1] * s.groups if s.transposed else w.shape[0], *sizes)
    y = x.new_empty_strided(shape, dense_strides(shape, CHANNELS_LAST))
    return [y, x.new_empty((2, *shape[:2]), dtype=torch.float32)] if s.epilogue.statistics else [y]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.spec = parse(inputs[4])
    ctx.save_for_backward(*inputs[:2], *(output if ctx.spec.epilogue.statistics else ()))


def _backward(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    """It is traced, so Inductor fuses all but the two convolutions with their neighbours."""
    spec, (x, w, *results), dy = ctx.spec, ctx.saved_tensors, gradients[0]
    if results:
        pixels = (..., *[None] * spec.rank)
        y, mean, (d_mean, d_variance) = results[0], results[1][0][pixels], gradients[1][pixels]
        dy = (dy + (d_mean + 2 * d_variance * (y - mean)) / y.shape[2:].numel()).to(y.dtype)
    padding = with_torch.padding(spec) if spec.uneven else []
    if padding:
        x, spec = F.pad(x, padding), spec.unpadded
    wanted = [*ctx.needs_input_grad[:2], False]
    tensors = [with_torch.lifted(tensor, spec.rank) for tensor in (dy, x, w)]
    found = iter(convolution_backward(*tensors, *with_torch.options(spec), "auto", wanted) if any(wanted) else ())
    dx, dw = ((next(found).squeeze(2) if spec.rank == 1 else next(found)) if want else None for want in wanted[:2])
    if padding and dx is not None:
        dx = F.pad(dx, [-side for side in padding])
    return dx, dw, dy.sum([0, *range(2, dy.dim())]) if ctx.needs_input_grad[2] else None, None, None


def _define(name: str) -> Any:
    schema = f"{name}(Tensor x, Tensor w, Tensor? bias, Tensor? residual, str spec) -> Tensor[]"
    _library.define(schema, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag])
    _library.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convkit::{name}", _results, lib=_library)
    return getattr(torch.ops.convkit, name).default


fused_convolution = _define("fused_convolution")
differentiable_convolution = _define("differentiable_convolution")  # its epilogue has only statistics
torch.library.register_autograd(differentiable_convolution, _backward, setup_context=_keep, lib=_library)
