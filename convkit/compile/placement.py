"""Who runs a fused convolution. With dynamic shapes, the first call's sizes decide."""

import contextlib
from dataclasses import replace

from ..backends import triton
from ..backends.call import Call, UnsupportedError
from ..backends.triton import ahead
from ..steps import PLAIN
from . import guards
from .fusion import ConvolutionFusion
from .graph import value

# Microseconds on the GPU that are worth giving up in training, where a step often waits for the host. A call of cuDNN
# takes the host several times this much longer than a call of ours.
HOST_TIME = 8.0


def why_not_ours(fusion: ConvolutionFusion) -> str | None:
    """Why torch's kernel should run the fusion, if it should."""
    device = value(fusion.node).device
    if "kernels" in fusion.context.off:
        return "our kernels are switched off"
    if reason := triton.missing(device):
        return "our kernels are for GPUs" if device.type == "cpu" else reason
    call, epilogue = _call(fusion), fusion.foreseen
    try:
        # Inductor adds a bias in its next kernel, at no cost. So we save a pass only if the epilogue does more.
        measures = epilogue.has_statistics and not triton.rereads_result(call, epilogue)
        saves_a_pass = epilogue.changes_values or measures or fusion.folds
        head_start = HOST_TIME if fusion.training else 0
        wins = triton.is_expected_to_win(replace(call, problem=replace(call.problem, bias=saves_a_pass)), head_start)
    except UnsupportedError as error:
        return str(error)
    return None if wins else "cuDNN is expected to be faster"


def prepare_frozen(fusion: ConvolutionFusion) -> None:
    """Decides on packing a frozen weight. It starts compiling the kernels, since freezing soon runs those that pack."""
    call, epilogue = _call(fusion), fusion.foreseen
    ahead.request_fused(call, epilogue, PLAIN, frozen=True)
    with contextlib.suppress(UnsupportedError):
        if triton.packing(call, epilogue):
            fusion.packed_for = call.problem.x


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


def _call(fusion: ConvolutionFusion) -> Call:
    result, has_bias = value(fusion.node), bool(fusion.bias or fusion.folds)
    return fusion.geometry.call(value(fusion.x).shape, _weight_shape(fusion), has_bias, result.dtype, result.device)


def _weight_shape(fusion: ConvolutionFusion) -> tuple[int, ...]:
    filters, channels, *kernel = value(fusion.w).shape
    if not fusion.upsampling:
        return (filters, channels, *kernel)
    groups, grown = (
        fusion.geometry.groups,
        (k + factor - 1 for k, factor in zip(kernel, fusion.upsampling, strict=True)),
    )
    return (channels * groups, filters // groups, *grown)
