"""The operators through which a compiled graph calls our kernels. Their tensors are all channels-last.

Inductor's freezing computes `packed_weight` only once, like any constant.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import dispatch
from ..backends import aten, triton
from ..backends.access import Access
from ..backends.call import Call, UnsupportedError, in_layout
from ..backends.triton.config import FusedRunner
from ..describe import settings
from ..problem import CHANNELS_LAST, dense_strides
from ..steps import Chain
from ..steps.normalization import NormSums
from ..torch_internals import disable_autocast
from . import with_torch
from .library import define_opaque, empty_channels_last, warn_of_failure
from .spec import Spec
from .text import parse

_prepared: dict[tuple[Any, ...], Any] = {}


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, operands: list[Tensor], spec: str, packed: Any) -> Any:
    """Returns the result, what the epilogue's statistics give, and the prologue's result if that is kept."""
    key = (spec, x.shape, w.shape, x.dtype, x.device, bias is None, settings())
    run, takes_packed = _prepared.get(key) or dispatch.remember(_prepared, key, x, _prepare(parse(spec), x, w, bias))
    return run(x, packed if takes_packed else w, bias, operands)


def _convolve_into(
    y: Tensor, statistics: Any, x: Tensor, w: Tensor, bias: Any, operands: list[Tensor], spec: str, packed: Any
) -> None:
    """Writes the result into `y`, a slice of a wider tensor, and the epilogue's table into `statistics`."""
    _convolve(x, w, bias, [*operands, y] if statistics is None else [*operands, y, statistics], spec, packed)


def _prepare(spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[FusedRunner, bool]:
    """The runner for these shapes, and whether it takes the packed weight.

    A size that the graph was not compiled with may need another packing, or be one that our kernels do not take.
    """
    call = spec.call(x.shape, w.shape, bias is not None, x.dtype, x.device)
    try:
        if len(x) and not triton.missing(x.device):
            packing = spec.packed_for and triton.packing(call, spec.epilogue, spec.prologue)
            fits = bool(packing) and packing == _packing(w, bias is not None, spec)[1]
            return triton.prepare_fused(call, spec.epilogue, spec.prologue, frozen=fits), fits
    except UnsupportedError:
        pass
    except Exception as error:  # such as a Triton release that cannot compile a kernel
        warn_of_failure(call.problem, error)
    return partial(_convolve_with_torch, spec), False


@torch.no_grad()
def _convolve_with_torch(spec: Spec, x: Tensor, w: Tensor, bias: Tensor | None, operands: Sequence[Tensor]) -> Any:
    before, after, rest = spec.split(operands)
    history, provided = (rest[:1], rest[1:]) if spec.access.history else ((), rest)
    inputs = _apply_with_torch(spec.prologue, x, before)
    with disable_autocast():
        y, statistics = with_torch.convolve(spec, inputs[0] if inputs else x, w, bias, [*after, *history])
    results = [_as_declared(y), *_measured(spec.epilogue, statistics, after)]
    for target, result in zip(provided, results, strict=False):
        target.copy_(result)
    return results + inputs if spec.access.keeps else results


def _fake_convolve(x: Tensor, w: Tensor, bias: Tensor | None, operands: list[Tensor], spec: str, packed: Any) -> Any:
    s = parse(spec)
    y = empty_channels_last(x, s.result_shape(x.shape, w.shape))
    kept = [empty_channels_last(x, x.shape)] if s.prologue.steps and s.access.keeps else []
    return [y, *_empty_statistics(y, s.epilogue), *kept]


def _concatenate(parts: list[Tensor]) -> Tensor:
    """Joins the parts' channels. `slices` takes this operator out of the graph."""
    return torch.cat(parts, 1, out=_empty_concatenation(parts))


def _empty_concatenation(parts: list[Tensor]) -> Tensor:
    return empty_channels_last(parts[0], (parts[0].size(0), sum(part.size(1) for part in parts), *parts[0].shape[2:]))


def _apply(x: Tensor, operands: list[Tensor], chain: str) -> Any:
    """Returns the result if the chain has steps, and its statistics if it has them."""
    key = (chain, x.shape, x.dtype, x.device)
    run = _prepared.get(key) or dispatch.remember(_prepared, key, x, _prepare_elementwise(parse(chain), x))
    return run(x, operands)


def _prepare_elementwise(chain: Chain, x: Tensor) -> Any:
    try:
        if x.numel() and not triton.missing(x.device):
            return triton.prepare_elementwise(tuple(x.shape), x.dtype, x.device, chain)
    except UnsupportedError:
        pass
    except Exception as error:
        warn_of_failure(chain, error)
    return partial(_apply_with_torch, chain)


@torch.no_grad()
def _apply_with_torch(chain: Chain, x: Tensor, operands: Sequence[Tensor]) -> list[Tensor]:
    with disable_autocast():
        y, statistics = chain.reference(x, operands)
    return [*([_as_declared(y)] if chain.steps else []), *_measured(chain, statistics, operands)]


def _measured(chain: Chain, vectors: Any, operands: Sequence[Tensor]) -> list[Tensor]:
    """Returns the operator's outputs for the chain's statistics, given the vectors that their reference computed."""
    if not isinstance(chain.statistics, NormSums) or not chain.rebuilds:
        return [torch.stack(vectors)] if vectors else []
    return [
        torch.stack(vectors),
        *_apply_with_torch(chain.statistics.forward, operands[chain.tensors - 1], operands[-1:]),
    ]


def _fake_apply(x: Tensor, operands: list[Tensor], chain: str) -> list[Tensor]:
    c = parse(chain)
    return [*([empty_channels_last(x, x.shape)] if c.steps else []), *_empty_statistics(x, c)]


def _differentiate(x: Tensor, dy: Tensor, shape: Sequence[int], bias: bool, spec: str) -> list[Tensor]:
    """Returns the gradient of a plain convolution's weight of that shape, and that of its bias if it has one."""
    key = (spec, x.shape, *shape, bias, x.dtype, x.device, settings())
    run = _prepared.get(key) or dispatch.remember(_prepared, key, x, _prepare_gradient(x, shape, bias, parse(spec)))
    db = x.new_empty(shape[0]) if bias else None
    return [run(x, dy, db)] if db is None else [run(x, dy, db), db]


def _prepare_gradient(x: Tensor, shape: Sequence[int], bias: bool, spec: Spec) -> Any:
    call = spec.call(x.shape, shape, False, x.dtype, x.device).for_weight_gradient(bias)
    try:
        if len(x) and not triton.missing(x.device):
            return triton.prepare(call)
    except UnsupportedError:
        pass
    except Exception as error:
        warn_of_failure(call.problem, error)
    return aten.runner(aten.torchs_weight_gradient, call)


def _fake_differentiate(x: Tensor, dy: Tensor, shape: Sequence[int], bias: bool, spec: str) -> list[Tensor]:
    return [empty_channels_last(x, shape), *([x.new_empty(shape[0])] if bias else [])]


def _packing(w: Tensor, bias: bool, spec: Spec) -> tuple[Call, Any]:
    access = Access(history=spec.access.history, border=spec.access.border)
    call = replace(spec, access=access).call(spec.packed_for, w.shape, bias, w.dtype, w.device)
    return call, triton.packing(call, spec.packed_with)


def _pack(w: Tensor, bias: bool, spec: str) -> Tensor:
    return triton.pack_weight(*_packing(w, bias, parse(spec)), w)


def _fake_pack(w: Tensor, bias: bool, spec: str) -> Tensor:
    return w.new_empty(_packing(w, bias, parse(spec))[1].scratch_bytes, dtype=torch.uint8)


def weight_within(packed: Tensor, w: Tensor, bias: bool, spec: Spec) -> Tensor:
    """The weight as a view of its packed bytes, if they hold it unchanged. A folded weight is then stored only once."""
    strides = _packing(w, bias, spec)[1].weight_strides
    return packed.view(w.dtype).as_strided(w.shape, strides[:2] + strides[-spec.rank :]) if strides else w


def _empty_statistics(y: Tensor, chain: Chain) -> list[Tensor]:
    if chain.statistics is None:
        return []
    rows = y.size(0) if chain.statistics.per_sample else 1
    table = y.new_empty((chain.statistics.table, rows, y.size(1)), dtype=torch.float32)
    return [table, empty_channels_last(y, y.shape)] if chain.rebuilds else [table]


def _as_declared(tensor: Tensor) -> Tensor:
    """Returns the tensor with exactly the strides that the compiler was told. It checks even a dimension of size 1."""
    strides = dense_strides(tensor.shape, CHANNELS_LAST)
    return in_layout(tensor, CHANNELS_LAST).as_strided(tensor.shape, strides).detach()


fused_convolution = define_opaque(
    "fused_convolution(Tensor x, Tensor w, Tensor? bias, Tensor[] operands, str spec, Tensor? packed) -> Tensor[]",
    _convolve,
    _fake_convolve,
)
fused_convolution_into = define_opaque(
    "fused_convolution_into(Tensor(a!) y, Tensor(b!)? statistics, Tensor x, Tensor w, Tensor? bias, "
    "Tensor[] operands, str spec, Tensor? packed) -> ()",
    _convolve_into,
    lambda *arguments: None,
)
concatenation = define_opaque("concatenation(Tensor[] parts) -> Tensor", _concatenate, _empty_concatenation)
elementwise = define_opaque("elementwise(Tensor x, Tensor[] operands, str chain) -> Tensor[]", _apply, _fake_apply)
weight_gradient = define_opaque(
    "weight_gradient(Tensor x, Tensor dy, int[] shape, bool bias, str spec) -> Tensor[]",
    _differentiate,
    _fake_differentiate,
)
packed_weight = define_opaque("packed_weight(Tensor w, bool bias, str spec) -> Tensor", _pack, _fake_pack)
