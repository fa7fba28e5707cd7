"""From a call to its runner: by tuning where there is any, and otherwise by rule."""

from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from ...tuning import cache
from ..call import Call, Runner, UnsupportedError
from . import tuning, tuning_cache
from .config import PLAIN, Epilogue, FusedRunner, Gpu
from .heuristics import rule
from .heuristics.against_torch import beats_torch, surely_beats_torch
from .heuristics.candidates import candidates
from .planning.geometry import MAX_INDEX, geometry
from .planning.launch import Plan
from .planning.plan import build
from .runtime.runner import fused_runner, gpu_of, gpu_runner, interpreted_runner
from .tuning_cache import Tuned

INTERPRETER = Gpu(80, 8, 166_912)  # few multiprocessors, so that small tests reach the large tiles


def select_runner(call: Call, only_if_faster: bool = False) -> Runner:
    """The runner of a call. With `only_if_faster`, a call on which torch is expected to win is unsupported too."""
    if call.device.type != "cpu":
        return gpu_runner(call, gpu_plan(call, only_if_faster))
    check_supported(call)
    if _is_widened(call):
        run = _through_float32(call, PLAIN)
        return lambda x, w, bias: run(x, w, bias, None)[0]
    return interpreted_runner(call, untuned_plan(call, INTERPRETER))


def gpu_plan(call: Call, only_if_faster: bool) -> Plan:
    check_supported(call)
    g, gpu = geometry(call), gpu_of(call.device)
    tuned = tuned_for(call)
    if only_if_faster and not (tuned.winner == "triton" if tuned else surely_beats_torch(g, gpu)):
        raise UnsupportedError("torch is expected to be faster")
    return build(g, tuned.config, gpu) if tuned else untuned_plan(call, gpu)


def select_fused_runner(call: Call, epilogue: Epilogue, frozen: bool) -> FusedRunner:
    plan = fused_plan(call, epilogue, frozen)
    return _through_float32(call, epilogue) if _is_widened(call) else fused_runner(call, epilogue, plan)


def fused_plan(call: Call, epilogue: Epilogue, frozen: bool) -> Plan:
    check_supported(call)
    if call.weight_gradient:
        raise UnsupportedError("only forward kernels have an epilogue")
    gpu = INTERPRETER if call.device.type == "cpu" else gpu_of(call.device)
    return untuned_plan(call, gpu, epilogue, frozen and not _is_widened(call))


def is_expected_to_win(call: Call, head_start: float) -> bool:
    """Whether the untuned kernel should beat torch. In the interpreter it always does, so that the kernels run."""
    check_supported(call)
    return call.device.type == "cpu" or beats_torch(geometry(call), gpu_of(call.device), head_start)


def untuned_plan(call: Call, gpu: Gpu, epilogue: Epilogue = PLAIN, frozen: bool = False) -> Plan:
    g = geometry(call, epilogue)
    try:
        return build(g, rule.choose(g, gpu), gpu, frozen)
    except UnsupportedError:
        return build(g, rule.without_scratch(g, gpu), gpu, frozen)


def tuned_for(call: Call) -> Tuned | None:
    """The call's stored tuning, or new tuning if torch's `benchmark` flag asks for it."""
    if call.deterministic or (cache.is_ignored(call) and not call.benchmark):
        return None
    path = tuning_cache.path_of(call, torch.cuda.get_device_name(call.device))
    tuned = tuning_cache.load(path, candidates(geometry(call), gpu_of(call.device))) if path.exists() else None
    if tuned is None and call.benchmark and not torch.cuda.is_current_stream_capturing():
        try:
            tuned = tuning.tune(call)
        except torch.OutOfMemoryError:
            return None
        finally:
            torch.cuda.empty_cache()  # the graphs that timed the candidates each had a pool of their own
        tuning_cache.store(path, call, tuned)
    return tuned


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


def _through_float32(call: Call, epilogue: Epilogue) -> FusedRunner:
    call = replace(call, problem=replace(call.problem, dtype="float32"))
    run = fused_runner(call, epilogue, untuned_plan(call, INTERPRETER, epilogue))

    def widened(x: Tensor, w: Tensor, bias: Tensor | None, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        wide_bias, residual = (None if tensor is None else tensor.float() for tensor in (bias, residual))
        result, statistics = run(x.float(), w.float(), wide_bias, residual)
        if call.weight_gradient and bias is not None and wide_bias is not None:
            bias.copy_(wide_bias)
        return result.bfloat16(), statistics

    return widened
