"""Which fusions run on our kernels, and which of the others are worth rewriting."""

import contextlib
from dataclasses import replace

from ..backends import triton
from ..backends.call import Call, UnsupportedError
from ..backends.triton import ahead
from ..torch_internals import size_hint
from . import gradients
from .fusion import Fusion
from .graph import value

# In microseconds.
_STATISTICS_LAUNCHES = 6.0  # what Inductor's kernels for a batch norm's statistics take longer than ours
_HOST_TIME = 15.0  # what a gradient must gain on the GPU, since launching it from Python delays the host


def why_not_ours(fusion: Fusion) -> str | None:
    """Why torch's kernel should run the fusion, if it should. With dynamic shapes, the first call's sizes decide."""
    result = value(fusion.convolution)
    if reason := triton.missing(result.device):
        return "our kernels are for GPUs" if result.is_cpu else reason
    if not size_hint(result.numel()):
        return "its size is 0, or depends on data"
    call, epilogue = _call(fusion), fusion.spec.epilogue
    try:
        # Inductor adds a bias in its next kernel, at no cost. So we save a pass only if the epilogue does more.
        measures = epilogue.statistics and not triton.rereads_result(call, epilogue)
        saves_a_pass = epilogue.changes_values or measures or fusion.folded is not None
        head_start = _STATISTICS_LAUNCHES * any(norm.kind == "batch" for norm in fusion.norms)
        wins = triton.is_expected_to_win(replace(call, problem=replace(call.problem, bias=saves_a_pass)), head_start)
    except UnsupportedError as error:
        return str(error)
    return None if wins else "cuDNN is expected to be faster"


def prepare_kernels(fusion: Fusion) -> None:
    """Starts compiling the fusion's kernels. It also decides on packing a frozen weight, and on whose gradients."""
    call, frozen = _call(fusion), fusion.context.frozen and not fusion.training
    ahead.request_fused(call, fusion.spec.epilogue, frozen)
    with contextlib.suppress(UnsupportedError):
        if frozen and triton.packing(call, fusion.spec.epilogue):
            fusion.spec = replace(fusion.spec, packed_for=call.problem.x)
    if fusion.training:
        call, bias = gradients.call(fusion.spec, call), bool(fusion.bias and value(fusion.bias).requires_grad)
        every = {fusion.x: call.for_input_gradient(), fusion.w: call.for_weight_gradient(bias)}
        wanted = [gradient for node, gradient in every.items() if value(node).requires_grad]
        with contextlib.suppress(UnsupportedError):
            fusion.our_gradients = any(triton.is_expected_to_win(gradient, -_HOST_TIME) for gradient in wanted)
        for gradient in wanted * fusion.our_gradients:
            ahead.request(gradient)


def pays_with_torch(fusion: Fusion) -> bool:
    """Whether to rewrite a layer that keeps torch's kernel.

    On a GPU every layer is kept channels-last. On the CPU Inductor does that itself, but for 1D and linear layers.
    """
    result, has_prologue = value(fusion.convolution), fusion.nodes[0] is not fusion.convolution
    return result.is_cuda or (result.is_cpu and (fusion.spec.rank == 1 or fusion.context.linear or has_prologue))


def _call(fusion: Fusion) -> Call:
    x, w, result = [size_hint(size) for size in value(fusion.x).shape], value(fusion.w).shape, value(fusion.convolution)
    if fusion.upsampling:
        kernel = (k + factor - 1 for k, factor in zip(w[2:], fusion.upsampling, strict=True))
        w = (x[1], w[0] // fusion.spec.groups, *kernel)
    return fusion.spec.call(x, w, bool(fusion.bias or fusion.folded), result.dtype, result.device)
