"""The operators through which a compiled graph calls our kernels.

A convolution returns its result, channels-last, and then its statistics if the spec asks for them. Inductor's freezing
computes `packed_weight` and `packed_matrix` only once, like any constant.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import dispatch
from ..backends import triton
from ..backends.call import Call, UnsupportedError, in_layout
from ..backends.triton.config import FusedRunner
from ..describe import settings
from ..problem import CHANNELS_LAST, dense_strides
from ..torch_internals import bypass_dispatcher, disable_autocast
from . import gradients, linear, with_torch
from .normalization import Normalization
from .passes.statistics import moments
from .spec import Spec, parse

_library = torch.library.Library("convkit", "FRAGMENT")
_runners: dict[tuple[Any, ...], tuple[FusedRunner, bool]] = {}


def _run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, spec: str, packed: Any) -> list[Tensor]:
    key = (spec, x.shape, w.shape, x.dtype, x.device, bias is None, settings())
    run, takes_packed = _runners.get(key) or dispatch.remember(_runners, key, x, _prepare(parse(spec), x, w, bias))
    y, statistics = run(x, packed if takes_packed else w, bias, residual)
    return [y] if statistics is None else [y, statistics]


def _prepare(spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[FusedRunner, bool]:
    """The runner for these shapes, and whether it takes the packed weight.

    A size that the graph was not compiled with may need another packing, or be one that our kernels do not take.
    """
    call = spec.call(x.shape, w.shape, bias is not None, x.dtype, x.device)
    try:
        if len(x) and not triton.missing(x.device):
            packing = spec.packed_for and triton.packing(call, spec.epilogue)
            fits = bool(packing) and packing == _packing(w, bias is not None, spec)[1]
            return triton.prepare_fused(call, spec.epilogue, frozen=fits), fits
    except UnsupportedError:
        pass
    except Exception as error:  # such as a Triton release that cannot compile a kernel
        warnings.warn(f"convkit leaves {call.problem} to torch, after {error!r}", RuntimeWarning, stacklevel=2)
    return _torchs(spec, call), False


def _packing(w: Tensor, bias: bool, spec: Spec) -> tuple[Call, Any]:
    call = spec.call(spec.packed_for, w.shape, bias, w.dtype, w.device)
    return call, triton.packing(call, spec.epilogue)


def _pack(w: Tensor, bias: bool, spec: str) -> Tensor:
    return triton.pack_weight(*_packing(w, bias, parse(spec)), w)


def _packed_bytes(w: Tensor, bias: bool, spec: str) -> Tensor:
    return w.new_empty(_packing(w, bias, parse(spec))[1].scratch_bytes, dtype=torch.uint8)


def _torchs(spec: Spec, call: Call) -> FusedRunner:
    def run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        with torch.no_grad(), disable_autocast():
            y = in_layout(with_torch.convolve(spec, x, w, bias, residual), CHANNELS_LAST).as_strided(*call.result)
            if not spec.epilogue.statistics:
                return y.detach(), None
            return y.detach(), torch.stack(moments(y))

    return run


def _results(
    x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None, spec: str, packed: Tensor | None
) -> list[Tensor]:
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


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convkit::{name}", fake, lib=_library)
    operator = getattr(torch.ops.convkit, name).default
    bypass_dispatcher(operator, run)  # a training step often waits for the host
    return operator


def _define_differentiable(schema: str, run: Callable[..., Any]) -> Any:
    """Defines an operator that is traced through.

    Inductor never sees it, but its cache takes an operator where it would refuse an `autograd.Function`.
    """
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CompositeImplicitAutograd")
    return getattr(torch.ops.convkit, name).default


fused_convolution = _define(
    "fused_convolution(Tensor x, Tensor w, Tensor? bias, Tensor? residual, str spec, Tensor? packed) -> Tensor[]",
    _run,
    _results,
)
packed_weight = _define("packed_weight(Tensor w, bool bias, str spec) -> Tensor", _pack, _packed_bytes)
packed_matrix = _define("packed_matrix(Tensor w, int rows) -> Tensor", linear.pack, linear.packed_like)
packed_linear = _define(
    "packed_linear(Tensor x, Tensor w, Tensor? bias, Tensor? residual, str? activation, float[] parameters) -> Tensor",
    linear.run,
    linear.result_like,
)
convolution_gradients = _define(
    "convolution_gradients(Tensor dy, Tensor x, Tensor w, str spec, bool[] wanted) -> Tensor[]",
    gradients.run,
    gradients.results,
)
differentiable_convolution = _define_differentiable(  # its epilogue has only statistics
    "differentiable_convolution(Tensor x, Tensor w, Tensor? bias, str spec, bool our_gradients) -> Tensor[]",
    lambda *arguments: list(gradients.Convolution.apply(*arguments)),
)
normalize = _define_differentiable(
    "normalize(Tensor y, Tensor mean, Tensor scale, Tensor? weight, Tensor? bias, int groups) -> Tensor",
    Normalization.apply,
)
