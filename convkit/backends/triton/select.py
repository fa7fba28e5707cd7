"""Selects the plan and runner of a call: from tuning if there is any, and otherwise by rule."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from ...problem import CHANNELS_LAST, CONTIGUOUS, Shape
from ...steps import PLAIN, Chain
from ...tuning import cache
from ...tuning.gpu import release_memory
from ..access import Access, Border
from ..call import Call, FusedCall, Runner, UnsupportedError
from . import tuning, tuning_cache
from .config import FusedRunner, Gpu
from .families import Pointwise
from .heuristics import rule
from .heuristics.against_torch import beats_torch, surely_beats_torch
from .heuristics.estimate import pass_over_input, pass_time
from .planning.geometry import MAX_INDEX, geometry
from .planning.launch import Plan
from .planning.passes import plan_elementwise
from .planning.plan import build
from .runtime.runner import fused_runner, gpu_of, gpu_runner, interpreted_runner
from .task import Task
from .tuning_cache import Tuned

INTERPRETER = Gpu(80, 8, 166_912)  # few multiprocessors, so that small tests reach the large tiles


def select_runner(call: Call, only_if_faster: bool = False) -> Runner:
    """The runner of a call. With `only_if_faster`, a call on which torch is expected to win is unsupported too."""
    if call.device.type != "cpu":
        return gpu_runner(call, gpu_plan(call, only_if_faster))
    check_supported(call)
    if _is_widened(call):
        run = _through_float32(call, PLAIN, PLAIN)
        return lambda x, w, bias: run(x, w, bias, ())[0]
    return interpreted_runner(call, untuned_plan(call, INTERPRETER))


def gpu_plan(call: Call, only_if_faster: bool) -> Plan:
    check_supported(call)
    g, gpu = geometry(call), gpu_of(call.device)
    tuned = tuned_for(Task(call))
    if only_if_faster and not (tuned.winner == "triton" if tuned else surely_beats_torch(g, gpu)):
        raise UnsupportedError("torch is expected to be faster")
    return build(g, tuned.config, gpu) if tuned else untuned_plan(call, gpu)


def select_fused_runner(call: Call, epilogue: Chain, prologue: Chain, frozen: bool) -> FusedRunner:
    plan = fused_plan(call, epilogue, prologue, frozen)
    if tuned := tuned_for_graph(Task(call, epilogue, prologue, frozen), may_tune=False):
        with contextlib.suppress(UnsupportedError):  # its kernel may take no slices
            faster = build(geometry(call, epilogue, prologue, frozen), tuned.config, gpu_of(call.device))
            if faster.packing == plan.packing:  # a frozen weight was packed for the untuned plan
                plan = faster
    if _is_widened(call):
        if any(call.access.pitches):
            raise UnsupportedError("the interpreter's bfloat16 arithmetic is wrong")
        return _through_float32(call, epilogue, prologue)
    return fused_runner(call, epilogue, prologue, plan)


def fused_plan(call: Call, epilogue: Chain, prologue: Chain, frozen: bool) -> Plan:
    check_supported(call)
    if call.weight_gradient:
        raise UnsupportedError("the kernels of the weight's gradient run no steps")
    if any(step.by_sample for step in epilogue.steps):
        raise UnsupportedError("an epilogue's steps take no vectors by sample")
    if (epilogue.statistics and call.problem.layout != CHANNELS_LAST) or (
        prologue.steps and call.x_layout == CONTIGUOUS
    ):
        raise UnsupportedError("statistics and prologues need channels-last tensors")
    return untuned_plan(call, gpu_for(call.device), epilogue, prologue, frozen and not _is_widened(call))


def elementwise_plan(shape: Shape, dtype: torch.dtype, device: torch.device, chain: Chain) -> Plan:
    if device.type == "cpu" and dtype == torch.bfloat16:
        raise UnsupportedError("the interpreter's bfloat16 arithmetic is wrong")
    return plan_elementwise(shape, str(dtype).removeprefix("torch."), chain, gpu_for(device))


def time_saved(call: Call, epilogue: Chain, prologue: Chain) -> float:
    """Estimates the microseconds that the fused call saves over a separate pass plus a plain call."""
    check_supported(call)
    g, gpu = geometry(call, epilogue, prologue), gpu_for(call.device)
    if epilogue.spans_channels:  # the pass would come after the call
        plain, passing = replace(g, epilogue=PLAIN), pass_time(2 * g.result_bytes, gpu)
        return rule.choose(plain, gpu).with_passes(plain, gpu) + passing - rule.choose(g, gpu).with_passes(g, gpu)
    if not (prologue.steps or g.needs_halo):
        return 0
    plain = replace(g, prologue=PLAIN, history=0, border=Border.CONSTANT)
    # Whatever makes the later planes can write them in their place, so only the history is copied.
    copying = pass_over_input(replace(g, size=(g.history, *g.size[1:])) if g.history else g, gpu)
    config = rule.choose(g, gpu)
    if not (config.runs_prologue or g.needs_halo):
        return 0
    return rule.choose(plain, gpu).with_passes(plain, gpu) + copying - config.with_passes(g, gpu)


def fuses_all_steps(call: Call) -> bool:
    return Pointwise.takes(geometry(call), gpu_for(call.device))


def gpu_for(device: torch.device) -> Gpu:
    return INTERPRETER if device.type == "cpu" else gpu_of(device)


def is_expected_to_win(call: Call, head_start: float) -> bool:
    """Whether our kernel should beat torch. In the interpreter it always does, so that the kernels run."""
    check_supported(call)
    if tuned := tuned_for_graph(Task(call), may_tune=True):
        return tuned.seconds - head_start * 1e-6 < tuned.torch_seconds
    return call.device.type == "cpu" or beats_torch(geometry(call), gpu_of(call.device), head_start)


def untuned_plan(call: Call, gpu: Gpu, epilogue: Chain = PLAIN, prologue: Chain = PLAIN, frozen: bool = False) -> Plan:
    g = geometry(call, epilogue, prologue, frozen)
    try:
        return build(g, rule.choose(g, gpu), gpu)
    except UnsupportedError:
        if g.needs_halo or any(g.layer.pitches):
            raise
        return build(g, rule.without_scratch(g, gpu), gpu)


def tuned_for(task: Task) -> Tuned | None:
    """The task's stored tuning, or new tuning if its call's `benchmark` flag asks for it."""
    call = task.call
    if call.deterministic or (cache.is_ignored(call) and not call.benchmark):
        return None
    path = tuning_cache.path_of(task, torch.cuda.get_device_name(call.device))
    tuned = tuning_cache.load(path)
    if tuned is None and call.benchmark and not torch.cuda.is_current_stream_capturing():
        try:
            tuned = tuning.tune(task)
        except torch.OutOfMemoryError:
            return None
        finally:
            release_memory()
        tuning_cache.store(path, call, tuned)
    return tuned


def tuned_for_graph(task: Task, *, may_tune: bool) -> Tuned | None:
    """The tuning of a compiled graph's call, if its mode asks for any. Slices are tuned as whole tensors."""
    call = task.call
    if not isinstance(call, FusedCall) or call.device.type == "cpu" or cache.is_ignored(call) or call.access.history:
        return None
    check_supported(call)
    access = Access(border=call.access.border, keeps=call.access.keeps)
    return tuned_for(replace(task, call=replace(call, access=access, benchmark=may_tune)))


def check_supported(call: Call) -> None:
    p = call.problem
    if p.dtype == "float64":
        raise UnsupportedError("it has no float64 kernels")
    if call.traced:
        raise UnsupportedError("a tracer or dispatch mode cannot see its kernels")
    larger = map(int.__add__, p.y[2:], p.stride) if p.transposed else p.x[2:]
    padded = prod(size + 2 * padding for size, padding in zip(larger, p.padding, strict=True))
    step = max(p.stride + p.dilation)
    if max(p.x[0] * padded, prod(p.w) + p.y[1], step * (max(256, step) if p.transposed else 256)) > MAX_INDEX:
        raise UnsupportedError("it counts pixels and weights in 32 bits")


def _is_widened(call: Call) -> bool:
    """Whether the call runs in fp32, since the interpreter's bfloat16 arithmetic is wrong."""
    return call.device.type == "cpu" and call.problem.dtype == "bfloat16"


def _through_float32(call: Call, epilogue: Chain, prologue: Chain) -> FusedRunner:
    call = replace(call, problem=replace(call.problem, dtype="float32"))
    run = fused_runner(call, epilogue, prologue, untuned_plan(call, INTERPRETER, epilogue, prologue))

    def widened(x: Tensor, w: Tensor, bias: Tensor | None, operands: Sequence[Tensor]) -> list[Tensor]:
        wide_bias = None if bias is None else bias.float()
        results = run(x.float(), w.float(), wide_bias, [operand.float() for operand in operands])
        if call.weight_gradient and bias is not None and wide_bias is not None:
            bias.copy_(wide_bias)
        return [found if epilogue.statistics and n == 1 else found.bfloat16() for n, found in enumerate(results)]

    return widened
