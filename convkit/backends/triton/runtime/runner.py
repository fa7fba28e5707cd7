"""Run a plan on tensors: on the GPU, or in Triton's interpreter."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ....problem import CHANNELS_LAST
from ....torch_internals import current_raw_stream
from ...call import Call, Runner, in_layout
from ..config import PLAIN, Epilogue, FusedRunner, Gpu
from ..planning.launch import Buffer, Launch, Plan, Pointer
from .driver import Program

Executor = Callable[[Launch, list[Any]], None]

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

    if call.x_layout and (call.w_layout or call.weight_gradient):
        return run
    x_layout, w_layout = _dense_layouts(call)
    return lambda x, w, bias: run(in_layout(x, x_layout), in_layout(w, w_layout), bias)


def interpret(launch: Launch, buffers: list[Any]) -> None:
    """Run a launch in Triton's interpreter. `buffers` has a tensor for each `Buffer`."""

    def resolve(value: Any) -> Any:
        if not isinstance(value, Pointer):
            return value
        buffer = buffers[value.buffer]
        return buffer[value.offset :].view(getattr(torch, value.dtype)) if value.buffer == Buffer.SCRATCH else buffer

    launch.kernel[launch.grid](**{name: resolve(value) for name, value in launch.args.items()} | {"OVERLAP": False})


def interpreted_runner(call: Call, plan: Plan, execute: Executor = interpret) -> Runner:
    """A runner that interprets the plan, for tests without a GPU."""
    run = fused_runner(call, PLAIN, plan, execute)
    return lambda x, w, bias: run(x, w, bias, None)[0]


def fused_runner(call: Call, epilogue: Epilogue, plan: Plan, execute: Executor = interpret) -> FusedRunner:
    """A runner of the plan and its epilogue.

    If the plan has a packing, the runner takes the result of `packed_weight` as its weight.
    """
    p, launch = call.problem, _launcher(plan, call.device, execute)
    shape, strides = call.result
    x_layout, w_layout = _dense_layouts(call)

    def run(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        found = None if residual is None else (residual.shape, residual.dtype, residual.device)
        if found != ((shape, x.dtype, x.device) if epilogue.residual else None):
            raise ValueError(f"the residual must be {'like the result' if epilogue.residual else None}, not {found}")
        x, w = _aligned(in_layout(x, x_layout)), _aligned(w if plan.packing else in_layout(w, w_layout))
        bias = None if bias is None else _aligned(bias.contiguous())
        residual = None if residual is None else _aligned(in_layout(residual, p.layout))
        y = x.new_empty_strided(shape, strides)
        scratch = x.new_empty(plan.scratch_bytes, dtype=torch.uint8) if plan.scratch_bytes else None
        statistics = x.new_empty((2, *shape[:2]), dtype=torch.float32) if epilogue.statistics else None
        launch([x, w, bias, y, scratch, residual, statistics])
        return y, statistics

    return run


def packed_weight(call: Call, packing: Plan, w: Tensor, execute: Executor = interpret) -> Tensor:
    """The bytes that a plan with this packing takes as its weight."""
    w = _aligned(in_layout(w.detach(), _dense_layouts(call)[1]))
    packed = w.new_zeros(packing.scratch_bytes, dtype=torch.uint8)
    _launcher(packing, call.device, execute)([None, w, None, None, packed, None, None])
    return packed


def _launcher(plan: Plan, device: torch.device, execute: Executor) -> Callable[[list[Any]], None]:
    """A function that runs the plan.

    It takes a tensor or None for each `Buffer`. On the CPU what it should write starts as NaN, so a gap shows.
    """
    if device.type == "cuda":
        launch, index = Program(plan, gpu_of(device), device.index).launch, device.index
        return lambda buffers: launch([0 if t is None else t.data_ptr() for t in buffers], current_raw_stream(index))

    def on_cpu(buffers: list[Any]) -> None:
        buffers = [None if tensor is None else tensor.detach() for tensor in buffers]
        if plan.packing:
            buffers[Buffer.W] = buffers[Buffer.W].view(buffers[Buffer.X].dtype)
        for index, gap in ((Buffer.SCRATCH, 255), (Buffer.Y, torch.nan), (Buffer.STATISTICS, torch.nan)):
            if buffers[index] is not None:
                buffers[index].fill_(gap)
        for launch in plan.launches:
            execute(launch, buffers)

    return on_cpu


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.data_ptr() & 15 else tensor


def _dense_layouts(call: Call) -> tuple[str, str]:
    """Those in which the kernels read the first two arguments."""
    second = call.problem.layout if call.weight_gradient else call.w_layout
    return call.x_layout or CHANNELS_LAST, second or CHANNELS_LAST
