"""Run a plan on tensors: on the GPU, or in Triton's interpreter."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....calibration import gpu
from ....problem import CHANNELS_LAST, CONTIGUOUS, Shape, dense_strides
from ....steps import PLAIN, Chain
from ....torch_internals import allocator, current_raw_stream
from ...call import Call, Runner, in_layout
from ..config import FusedRunner, Gpu
from ..planning.launch import Buffer, Launch, Plan, Pointer
from .driver import Program

Executor = Callable[[Launch, list[Any]], None]


class Output(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype


@cache
def gpu_of(device: torch.device) -> Gpu:
    p: Any = torch.cuda.get_device_properties(device)
    calibration = None if os.environ.get("CONVKIT_TUNING") == "off" else gpu.find(p.name)
    return Gpu(10 * p.major + p.minor, p.multi_processor_count, p.shared_memory_per_block_optin, calibration)


def gpu_runner(call: Call, plan: Plan) -> Runner:
    index, scratch_bytes = call.device.index, plan.scratch_bytes
    launch = Program(plan, gpu_of(call.device), index).launch
    (shape, strides), dtype, allocate = call.result, getattr(torch, call.problem.dtype), allocator(call.device)

    def run(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.contiguous()
        x_address, w_address, bias_address = x.data_ptr(), w.data_ptr(), 0 if bias is None else bias.data_ptr()
        if (x_address | w_address | bias_address) & 15:
            return run(_aligned(x), _aligned(w), None if bias is None else _aligned(bias))
        y = allocate(shape, strides, dtype)
        scratch = allocate((scratch_bytes,), (1,), torch.uint8) if scratch_bytes else y
        launch((x_address, w_address, bias_address, y.data_ptr(), scratch.data_ptr()), current_raw_stream(index))
        return y

    if call.x_layout and (call.w_layout or call.weight_gradient):
        return run
    x_layout, w_layout = _dense_layouts(call)
    return lambda x, w, bias: run(in_layout(x, x_layout), in_layout(w, w_layout), bias)


def interpret(launch: Launch, buffers: list[Any]) -> None:
    """Run a launch in Triton's interpreter. `buffers` has a tensor for each `Buffer`."""

    def resolve(value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(resolve, value))
        if not isinstance(value, Pointer):
            return value
        buffer = buffers[value.buffer]
        if value.offset or value.buffer == Buffer.SCRATCH:
            return buffer.flatten().view(torch.uint8)[value.offset :].view(getattr(torch, value.dtype))
        return buffer

    launch.kernel[launch.grid](**{name: resolve(value) for name, value in launch.args.items()} | {"OVERLAP": False})


def interpreted_runner(call: Call, plan: Plan, execute: Executor = interpret) -> Runner:
    """A runner that interprets the plan, for tests without a GPU."""
    run = fused_runner(call, PLAIN, PLAIN, plan, execute)
    return lambda x, w, bias: run(x, w, bias, ())[0]


def fused_runner(
    call: Call, epilogue: Chain, prologue: Chain, plan: Plan, execute: Executor = interpret
) -> FusedRunner:
    """A runner of a plan that has these steps.

    If the plan has a packing, the runner takes the result of `packed_weight` as its weight.
    """
    p, dtype, (shape, strides) = call.problem, getattr(torch, call.problem.dtype), call.result
    (x_layout, w_layout), access = _dense_layouts(call), call.access
    outputs = {Buffer.Y: Output(shape, strides, dtype)} | _statistics(epilogue, shape, dtype)
    provided, outputs = (list(outputs), {}) if access.y_pitch else ([], outputs)
    if prologue.steps and access.keeps:
        outputs[Buffer.KEPT] = Output(p.x, dense_strides(p.x, x_layout), dtype)
    layouts = [None if access.x_pitch else x_layout, CONTIGUOUS if plan.packing else w_layout, CONTIGUOUS]
    layouts += _operand_layouts(prologue, x_layout)
    layouts += _operand_layouts(epilogue, None if access.operand_pitch else p.layout)
    if access.history:
        layouts.append(x_layout)
    layouts += [None] * len(provided)
    return buffers_runner(plan, call.device, layouts, outputs, execute, provided)


def elementwise_runner(shape: Shape, dtype: torch.dtype, device: torch.device, chain: Chain, plan: Plan) -> Any:
    """A function from a channels-last tensor and the chain's operands to its result, if any, and its statistics."""
    outputs = {Buffer.Y: Output(shape, dense_strides(shape, CHANNELS_LAST), dtype)} if chain.steps else {}
    layouts = [CHANNELS_LAST] * Buffer.Y + _operand_layouts(chain, CHANNELS_LAST)
    run = buffers_runner(plan, device, layouts, outputs | _statistics(chain, shape, dtype))
    return lambda x, operands: run(x, None, None, operands)


def _operand_layouts(chain: Chain, layout: str | None) -> list[str | None]:
    tables = [None if getattr(step, "vector_pitch", 0) else CONTIGUOUS for step in chain if step.vectors]
    return [*[layout] * chain.tensors, *tables, *[CONTIGUOUS] * chain.parameters]


def _statistics(chain: Chain, shape: Shape, dtype: torch.dtype) -> dict[Buffer, Output]:
    if chain.statistics is None:
        return {}
    table = (chain.statistics.table, shape[0] if chain.statistics.per_sample else 1, shape[1])
    rebuilt = {Buffer.REBUILT: Output(shape, dense_strides(shape, CHANNELS_LAST), dtype)} if chain.rebuilds else {}
    return {Buffer.STATISTICS: Output(table, dense_strides(table, CONTIGUOUS), torch.float32)} | rebuilt


def buffers_runner(
    plan: Plan,
    device: torch.device,
    layouts: Sequence[str | None],
    outputs: dict[Buffer, Output],
    execute: Executor = interpret,
    provided: Sequence[Buffer] = (),
) -> Any:
    """Returns a function of input, weight, bias and operands that runs the plan and returns its outputs.

    Each argument is first brought into its entry of `layouts`, which is None for a slice of a wider tensor. The last
    operands are the `provided` outputs.
    """
    launch, returned, allocate = _launcher(plan, device, execute), len(outputs), allocator(device)
    if plan.scratch_bytes:
        outputs = outputs | {Buffer.SCRATCH: Output((plan.scratch_bytes,), (1,), torch.uint8)}
    targets = [(int(buffer), output) for buffer, output in outputs.items()]
    unset = [None] * (Buffer.OPERANDS - Buffer.Y)

    def run(x: Tensor, w: Tensor | None, bias: Tensor | None, operands: Sequence[Tensor]) -> list[Tensor]:
        given = zip((x, w, bias, *operands), layouts, strict=True)
        buffers = [in_layout(tensor, layout) if layout and tensor is not None else tensor for tensor, layout in given]
        buffers[3:3] = unset  # places for the outputs, between the bias and the operands
        for buffer in reversed(provided):
            buffers[buffer] = buffers.pop()
        written = []
        for target, output in targets:
            buffers[target] = tensor = allocate(*output)
            written.append(tensor)
        launch(buffers)
        return written[:returned]

    return run


def packed_weight(call: Call, packing: Plan, w: Tensor, execute: Executor = interpret) -> Tensor:
    """The bytes that a plan with this packing takes as its weight."""
    w = in_layout(w.detach(), _dense_layouts(call)[1])
    packed = w.new_zeros(packing.scratch_bytes, dtype=torch.uint8)
    _launcher(packing, call.device, execute)([None, w, None, None, packed, None, None, None])
    return packed


def _launcher(plan: Plan, device: torch.device, execute: Executor) -> Callable[[list[Any]], None]:
    """Returns a function that runs the plan, given a tensor or None for each `Buffer`.

    In the interpreter, the outputs are first filled with NaN, so that a value which no block writes shows.
    """
    if device.type == "cuda":
        launch, index = Program(plan, gpu_of(device), device.index).launch, device.index

        def on_gpu(buffers: list[Any]) -> None:
            addresses = [0 if tensor is None else tensor.data_ptr() for tensor in buffers]
            if gcd(16, *addresses) != 16:  # never for a result, which is new or a slice that starts at a whole vector
                return on_gpu([None if tensor is None else _aligned(tensor) for tensor in buffers])
            launch(addresses, current_raw_stream(index))

        return on_gpu

    def on_cpu(buffers: list[Any]) -> None:
        buffers = [None if tensor is None else tensor.detach() for tensor in buffers]
        if plan.packing:
            buffers[Buffer.W] = buffers[Buffer.W].view(buffers[Buffer.X].dtype)
        for index in (Buffer.SCRATCH, Buffer.Y, Buffer.STATISTICS, Buffer.KEPT, Buffer.REBUILT):
            if buffers[index] is not None:
                buffers[index].fill_(torch.nan if buffers[index].is_floating_point() else -1)
        for launch in plan.launches:
            execute(launch, buffers)

    return on_cpu


def _aligned(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor) if tensor.data_ptr() & 15 else tensor


def _dense_layouts(call: Call) -> tuple[str, str]:
    """Returns the layouts in which the kernels read their first two arguments."""
    second = call.problem.layout if call.weight_gradient else call.w_layout
    return call.x_layout or CHANNELS_LAST, second or CHANNELS_LAST
