"""Ask `torch_faults` about a call that cannot be described, since its tensors are traced, transformed or subclassed.

Their layout is not known then, so the worse one is assumed. Dynamo runs the marked functions while it traces, and
keeps only their results.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..backends import torch_faults
from ..backends.torch_faults import Fault, Remedy
from ..describe import explicit_padding, per_axis
from ..problem import CHANNELS_LAST, ITEM_BYTES, Problem, Shape
from ..torch_internals import constant_under_dynamo


def may_meet_fault(
    rank: int, x: Sequence[int], w: Sequence[int], dtype: torch.dtype, options: tuple[Any, ...], *, backward: bool
) -> bool:
    """Whether torch may compute a CPU call of these shapes wrongly.

    A fault depends on the input's size only where that size is small. So the only guard on a dynamic size is whether it
    is small, and one compiled model serves all larger sizes.
    """
    case = _case(rank, x, w, options, _is_below)
    return case is not None and _meets_fault(*case, dtype, backward)


def detours(
    rank: int, x: Sequence[int], w: Sequence[int], dtype: torch.dtype, options: tuple[Any, ...]
) -> tuple[bool, bool, bool]:
    """Returns three flags for a recorded CPU call: pad explicitly, avoid channels-last, and compute in fp32.

    The recorded program may be trained and called with any size, so no guard is put on a dynamic size.
    """
    case = _case(rank, x, w, options, _is_surely_below)
    return (False, False, False) if case is None else _detours(*case, dtype)


def _case(
    rank: int, x: Sequence[int], w: Sequence[int], options: tuple[Any, ...], is_below: Callable[[Any, int], bool]
) -> tuple[tuple[Any, ...], tuple[bool, ...]] | None:
    """Returns the layer as constants, and for each axis whether the input is small. None if torch refuses the call."""
    if len(w) != rank + 2 or len(x) not in (rank + 1, rank + 2):
        return None
    layer = (tuple([operator.index(size) for size in w]), *[_constant(option) for option in options])
    ample = _large_enough_sizes(layer)
    if ample is None:
        return None
    return layer, tuple([is_below(size, bound) for size, bound in zip(x[-rank:], ample, strict=True)])


def _constant(option: Any) -> Any:
    """The option with any dynamic number in it fixed, as torch's convolution would fix it."""
    if isinstance(option, list | tuple):
        return tuple([_constant(number) for number in option])
    return operator.index(option) if isinstance(option, int | torch.SymInt) else option


def _is_below(size: Any, bound: int) -> bool:
    """Whether a size is below `bound`. A size that depends on data counts as below."""
    from torch.fx.experimental.symbolic_shapes import guard_or_true  # which takes a second to load

    return guard_or_true(size < bound)


def _is_surely_below(size: Any, bound: int) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(size < bound)


@constant_under_dynamo
def _large_enough_sizes(layer: tuple[Any, ...]) -> Shape | None:
    """Returns for each axis the input size above which the faults no longer change. None if torch refuses the layer."""
    try:
        p = _smallest_problem(*layer)
    except (TypeError, ValueError):
        return None
    return _large_enough(p)


@constant_under_dynamo
def _meets_fault(layer: tuple[Any, ...], are_small: tuple[bool, ...], dtype: torch.dtype, backward: bool) -> bool:
    return bool(_faults(layer, are_small, dtype, backward))


@constant_under_dynamo
def _detours(layer: tuple[Any, ...], are_small: tuple[bool, ...], dtype: torch.dtype) -> tuple[bool, bool, bool]:
    faults = _faults(layer, are_small, dtype, True)
    if dtype != torch.float64:  # in half precision, the smallest input would make most strided layers faulty
        faults += _faults(layer, (True,) * len(are_small), torch.float32, True)
    others = [fault for fault in faults if fault.remedy is not Remedy.WRITE_PADDING_OUT]
    pads = len(others) < len(faults)
    avoids_channels_last = any(fault.backward_only for fault in others)
    widens = any(not fault.backward_only for fault in others)
    return pads, avoids_channels_last, widens


def _faults(layer: tuple[Any, ...], are_small: tuple[bool, ...], dtype: torch.dtype, backward: bool) -> list[Fault]:
    p = _smallest_problem(*layer)
    sizes = [
        least if small else ample for small, least, ample in zip(are_small, p.x[2:], _large_enough(p), strict=True)
    ]
    name = str(dtype).removeprefix("torch.")
    if name not in ITEM_BYTES:
        return []
    return torch_faults.faults_of(replace(p, x=(*p.x[:2], *sizes), dtype=name), backward=backward)


def _large_enough(p: Problem) -> Shape:
    if p.transposed:
        return tuple(2 * padding + 2 for padding in p.padding)
    axes = zip(p.w[2:], p.stride, p.padding, p.dilation, strict=True)
    return tuple(max(k, s, d, d * (k - 1) + 1 + s - 2 * padding) for k, s, padding, d in axes)


def _smallest_problem(
    w: Shape, stride: Any, padding: Any, dilation: Any, groups: int, output_padding: Any = None
) -> Problem:
    """The layer on the smallest input that it takes, which meets every fault that a larger one does."""
    rank, transposed = len(w) - 2, output_padding is not None
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    padding, _ = explicit_padding(padding, w[2:], stride, dilation)
    extra = per_axis(output_padding if transposed else 0, rank)
    sizes = []
    for k, s, pad, d, appended in zip(w[2:], stride, padding, dilation, extra, strict=True):
        overhang = d * (k - 1) - 2 * pad
        sizes.append(max(1, 1 - (overhang + appended) // max(s, 1) if transposed else 1 + overhang))
    x = (1, w[0] if transposed else w[1] * groups, *sizes)
    return Problem(
        x, w, stride, padding, dilation, groups, layout=CHANNELS_LAST, transposed=transposed, output_padding=extra
    )
