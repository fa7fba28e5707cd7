"""Run a plan on tensors: on the GPU, or in Triton's interpreter."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ....problem import CHANNELS_LAST
from ...call import Call, Runner, in_layout
from ..config import Gpu
from ..planning.launch import Plan, Pointer
from .driver import Program

_C: Any = torch._C


@cache
def gpu_of(device: torch.device) -> Gpu:
    p: Any = torch.cuda.get_device_properties(device)
    return Gpu(10 * p.major + p.minor, p.multi_processor_count, p.shared_memory_per_block_optin)


def gpu_runner(call: Call, plan: Plan) -> Runner:
    index, scratch_bytes = call.device.index, plan.scratch_bytes
    launch = Program(plan, gpu_of(call.device), index).launch
    shape, strides = call.result
    scratch_items = scratch_bytes // getattr(torch, call.problem.dtype).itemsize
    current_stream = _C._cuda_getCurrentRawStream

    def run(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.contiguous()
        x_address, w_address, bias_address = x.data_ptr(), w.data_ptr(), 0 if bias is None else bias.data_ptr()
        if (x_address | w_address | bias_address) & 15:
            return run(_aligned(x), _aligned(w), None if bias is None else _aligned(bias))
        y = x.new_empty_strided(shape, strides)
        scratch = x.new_empty(scratch_items) if scratch_items else y
        launch((x_address, w_address, bias_address, y.data_ptr(), scratch.data_ptr()), current_stream(index))
        return y

    return _on_dense_tensors(call, run)


def interpreted_runner(call: Call, plan: Plan) -> Runner:
    """For tests without a GPU. Scratch memory and the result start as NaN, so that a gap shows."""
    shape, strides = call.result

    def run(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        y = x.new_empty_strided(shape, strides).fill_(torch.nan)
        scratch = x.new_full((plan.scratch_bytes,), 255, dtype=torch.uint8)
        buffers: list[Any] = [x.detach(), w.detach(), None if bias is None else bias.detach().contiguous(), y, scratch]

        def resolve(value: Any) -> Any:
            if not isinstance(value, Pointer):
                return value
            buffer = buffers[value.buffer]
            return buffer[value.offset :].view(getattr(torch, value.dtype)) if buffer is scratch else buffer

        for launch in plan.launches:
            launch.kernel[launch.grid](**{name: resolve(value) for name, value in launch.args.items()})
        return y

    return _on_dense_tensors(call, run)


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.data_ptr() & 15 else tensor


def _on_dense_tensors(call: Call, run: Runner) -> Runner:
    second = call.problem.layout if call.weight_gradient else call.w_layout
    if call.x_layout and second:
        return run
    x_layout, w_layout = call.x_layout or CHANNELS_LAST, second or CHANNELS_LAST
    return lambda x, w, bias: run(in_layout(x, x_layout), in_layout(w, w_layout), bias)
