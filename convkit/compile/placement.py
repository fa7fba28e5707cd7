"""Who runs a fused convolution. With dynamic shapes, the first call's sizes decide."""

import contextlib
from dataclasses import replace
from math import inf

import torch
from torch.fx import Node

from ..backends import triton
from ..backends.access import DENSE, Border
from ..backends.call import Call, UnsupportedError
from ..backends.triton import ahead
from ..steps import PLAIN, Chain
from ..steps.calls import CONCATENATIONS, spelling
from ..steps.normalization import Moments
from ..torch_internals import size_hint
from . import guards
from .convolutions import is_convolution
from .fusion import ConvolutionFusion
from .graph import value

# Microseconds on the GPU that are worth giving up in training, where a step often waits for the host. A call of cuDNN
# takes the host several times this much longer than a call of ours.
HOST_TIME = 8.0
_READERS = (*CONCATENATIONS, "group_norm", "instance_norm")  # which this backend rewrites too


def why_torch_runs(fusion: ConvolutionFusion) -> str | None:
    """Why torch's kernel should run the fusion, if it should."""
    device = value(fusion.node).device
    if "kernels" in fusion.context.off:
        return "our kernels are switched off"
    if reason := triton.missing(device):
        return "our kernels are for GPUs" if device.type == "cpu" else reason
    call, epilogue = _call(fusion, plain=True), fusion.foreseen
    try:
        # Inductor adds a bias in its next kernel, at no cost. So we save a pass only if it has no such kernel, or if
        # the epilogue does more.
        measures = epilogue.has_statistics and not triton.rereads_result(call, epilogue)
        saves_a_pass = epilogue.changes_values or measures or fusion.folds or _bias_costs_a_pass(fusion)
        head_start = HOST_TIME if fusion.training else max(0, time_saved(fusion, fusion.prologue))
        wins = triton.is_expected_to_win(replace(call, problem=replace(call.problem, bias=saves_a_pass)), head_start)
    except UnsupportedError as error:
        return str(error)
    if wins:
        return None
    return "cuDNN is expected to be faster" if call.deterministic else "cuDNN was faster"  # the latter was timed


def _bias_costs_a_pass(fusion: ConvolutionFusion) -> bool:
    """Whether the layer has a bias, in inference, and no kernel of Inductor's is likely to read its result."""
    if not fusion.bias or fusion.training:
        return False
    context, users = fusion.context, fusion.end.users
    is_read_by_us = any(user in context.claimed or spelling(user) in _READERS or is_convolution(user) for user in users)
    return is_read_by_us or context.effects.reaches_caller(fusion.end)


def time_saved(fusion: ConvolutionFusion, prologue: Chain = PLAIN) -> float:
    """The microseconds gained if our kernel makes its input itself: with that prologue, its border and its history."""
    return -inf if triton.missing(value(fusion.node).device) else triton.time_saved(_call(fusion), PLAIN, prologue)


def time_saved_by_epilogue(fusion: ConvolutionFusion, epilogue: Chain) -> float:
    """The microseconds gained if our kernel runs that epilogue, whose `PixelNorm` limits the choice of tile."""
    return -inf if triton.missing(value(fusion.node).device) else triton.time_saved(_call(fusion), epilogue, PLAIN)


def is_small_norm(source: Node, moments: Moments) -> bool:
    """Whether one launch of ours can both measure and normalize that tensor."""
    x = value(source)
    if x.dtype == torch.float64 or not triton.is_tested_on(x.device):
        return False
    return triton.is_small_norm(tuple(map(size_hint, x.shape)), x.dtype, moments)


def prepare_frozen(fusion: ConvolutionFusion) -> None:
    """Decides on packing a frozen weight. It starts compiling the kernels, since freezing soon runs those that pack."""
    call, epilogue = _call(fusion), fusion.foreseen
    ahead.request_fused(call, epilogue, fusion.prologue, frozen=True)
    with contextlib.suppress(UnsupportedError):
        if triton.packing(call, epilogue):
            fusion.packed_for = call.problem.x


def request_later_frames(fusion: ConvolutionFusion) -> None:
    """Starts compiling a causal 3D layer's kernels, and those that its next calls will need.

    A video decoder replaces the padding with earlier frames, call by call. Each of those calls is a graph of its own,
    and would wait for its kernels in turn.
    """
    spec = fusion.geometry
    is_causal = spec.rank == 3 and spec.padding[0] > spec.padding_end[0] == 0
    if not is_causal or spec.transposed or spec.access.border is not Border.CONSTANT or fusion.before:
        return
    for planes in range(spec.padding[0] + 1):
        access = replace(spec.access, history=spec.access.history + planes)
        later = replace(spec, padding=(spec.padding[0] - planes, *spec.padding[1:]), access=access)
        ahead.request_fused(_call(replace(fusion, geometry=later)), fusion.foreseen, PLAIN, fusion.context.frozen)


def is_worth_rewriting(fusion: ConvolutionFusion) -> bool:
    """Whether to rewrite a layer that keeps torch's kernel.

    On a GPU every layer is kept channels-last. On the CPU Inductor does that itself, but for 1D layers.
    """
    result, has_absorbed_input = value(fusion.node), fusion.nodes[0] is not fusion.node
    if not result.is_cpu:
        return bool(result.is_cuda)
    # Inductor would fold this norm, though in half precision that may overflow or cancel.
    has_unsafe_norm = fusion.context.frozen and fusion.batch_norm and not fusion.folds and result.itemsize == 2
    if fusion.geometry.rank > 1 and not (has_absorbed_input or has_unsafe_norm) and triton.missing(result.device):
        return False
    return not guards.fault(fusion.geometry, value(fusion.x).shape, _weight_shape(fusion), result)


def _call(fusion: ConvolutionFusion, plain: bool = False) -> Call:
    """If it is `plain`, its input is one tensor, and its padding is zeros."""
    result, has_bias = value(fusion.node), bool(fusion.bias or fusion.folds)
    call = fusion.geometry.call(value(fusion.x).shape, _weight_shape(fusion), has_bias, result.dtype, result.device)
    return replace(call, access=DENSE if plain else replace(call.access, keeps=False))


def _weight_shape(fusion: ConvolutionFusion) -> tuple[int, ...]:
    """That of the weight which the kernel gets. With upsampling folded in, it is a transposed layer's."""
    filters, channels, *kernel = value(fusion.w).shape
    if not fusion.upsampling:
        return (filters, channels, *kernel)
    groups = fusion.geometry.groups
    grown = [taps + factor - 1 for taps, factor in zip(kernel, fusion.upsampling, strict=True)]
    return (channels * groups, filters // groups, *grown)
