"""From a call to its runner."""

from dataclasses import replace
from math import prod

from torch import Tensor

from ..call import Call, Runner, UnsupportedError
from . import rule
from .config import Gpu
from .geometry import MAX_INDEX, geometry
from .plan import build
from .runner import gpu_of, gpu_runner, interpreted_runner

INTERPRETER = Gpu(80, 8, 166_912)  # few multiprocessors, so that small tests reach the large tiles


def select_runner(call: Call) -> Runner:
    _check(call)
    g = geometry(call)
    if call.device.type == "cpu":
        if call.problem.dtype == "bfloat16":
            return _through_float32(call)
        return interpreted_runner(call, build(g, rule.choose(g, INTERPRETER), INTERPRETER))
    gpu = gpu_of(call.device)
    return gpu_runner(call, build(g, rule.choose(g, gpu), gpu))


def _check(call: Call) -> None:
    p = call.problem
    if p.dtype == "float64":
        raise UnsupportedError("it has no float64 kernels")
    if call.traced:
        raise UnsupportedError("a tracer or dispatch mode cannot see its kernels")
    padded = prod(size + 2 * padding for size, padding in zip(p.x[2:], p.padding, strict=True))
    if max(p.x[0] * padded, prod(p.w), *p.stride, *p.dilation) > MAX_INDEX:
        raise UnsupportedError("it counts pixels and weights in 32 bits")


def _through_float32(call: Call) -> Runner:
    """The interpreter's bfloat16 arithmetic is wrong."""
    run = select_runner(replace(call, problem=replace(call.problem, dtype="float32")))

    def widened(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return run(x.float(), w.float(), None if bias is None else bias.float()).bfloat16()

    return widened
