"""convkit against torch on this machine: both sides get the same tensors, and take turns."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

import convkit
from convkit.backends.call import in_layout

from . import accuracy, models, timers, workloads
from .inputs import make_gradient, make_inputs
from .problem import CHANNELS_LAST, Problem
from .references import Convolution, bind, with_backward
from .series import first_layer
from .subjects import inferring
from .workloads import Workload

Times = dict[str, float]  # seconds a call: "torch", then the side that a row's targets are about, then any others

_LOOP_CALLS = 100
_TURNS = 10


@contextmanager
def tuning(on: bool) -> Iterator[None]:
    """Both torch and convkit tune, or else neither does and stored tuning is ignored."""
    before = torch.backends.cudnn.benchmark, os.environ.get("CONVKIT_TUNING", "on")
    torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = on, "off"
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = before


def on_gpu(case: Workload, wall: bool = False, backward: bool = False, inductor: bool = False) -> Times:
    """The Triton kernels. "first_call" is the seconds that our first, tuning call took."""
    p, inputs = case.problem, make_inputs(case.problem, "cuda")
    rotated = timers.rotation(inputs)
    ours = bind(convkit, p, backend="triton")
    sides = {"torch": bind(F, p), "tuned": ours, "untuned": ours, "auto": bind(convkit, p)}
    if inductor:
        torch.compiler.reset()
        sides["inductor"] = torch.compile(sides["torch"], mode="max-autotune-no-cudagraphs", dynamic=False)
    verify: Callable[..., None] = partial(accuracy.verify, p, inputs)
    if backward:
        gradient = make_gradient(p, "cuda")
        sides = {name: with_backward(side, gradient) for name, side in sides.items()}
        verify = partial(accuracy.verify_step, p, inputs, gradient)
    with tuning(True):
        expected = sides["torch"](*inputs)
        _, first_call = timers.first_call(sides["tuned"], inputs)

    def sampler(convolution: Convolution, tuned: bool) -> timers.Sampler:
        with tuning(tuned):
            verify(convolution(*inputs), expected)
            if not wall:
                return timers.GraphSampler(convolution, rotated)
        return tuning(tuned)(timers.wall_sampler(convolution, inputs, _LOOP_CALLS))

    times = _medians({name: sampler(side, name != "untuned") for name, side in sides.items()})
    return times | {"first_call": first_call}


@tuning(False)
@torch.no_grad()
def on_cpu(case: Workload, frozen: bool = False) -> Times:
    """`auto`, or a frozen module whose input is channels-last already, against torch's function or module as given."""
    p, inputs = case.problem, make_inputs(case.problem, "cpu")
    sides = {"torch": (bind(F, p), inputs), "auto": (bind(convkit, p), inputs)}
    if frozen:
        theirs, turned = _module(p, *inputs[1:]), inputs._replace(x=in_layout(inputs.x, CHANNELS_LAST))
        ours = _frozen(theirs)
        sides = {"torch": (lambda x, w, bias: theirs(x), inputs), "frozen": (lambda x, w, bias: ours(x), turned)}
    expected = sides["torch"][0](*inputs)
    return _medians({name: _wall_sampler(run, own, expected) for name, (run, own) in sides.items()}, 60, 1.5)


def _module(p: Problem, w: torch.Tensor, bias: torch.Tensor | None) -> torch.nn.Module:
    options = {"stride": p.stride, "padding": p.padding, "dilation": p.dilation, "groups": p.groups, "bias": p.bias}
    options |= {"output_padding": p.extra} if p.transposed else {}
    module = getattr(torch.nn, f"Conv{'Transpose' * p.transposed}{p.rank}d")(p.x[1], p.y[1], p.w[2:], **options)
    module.load_state_dict({"weight": w} | ({} if bias is None else {"bias": bias}), assign=True)
    return module


@tuning(False)
def model_on_cpu(case: Workload) -> Times:
    model, inputs = models.build(case.origin), make_inputs(case.problem, "cpu")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        optimized = torch.jit.optimize_for_inference(torch.jit.trace(model, inputs.x))
    sides = {"torch": model, "frozen": _frozen(model), "optimize_for_inference": optimized}
    expected = inferring(model)(*inputs)
    return _medians({name: _wall_sampler(inferring(side), inputs, expected) for name, side in sides.items()}, 30)


def model_on_gpu(case: Workload) -> Times:
    """torch is the faster of its two layouts, and may tune. Our sides do not. "converted" is not frozen."""
    inputs = make_inputs(case.problem, "cuda")
    model = models.build(case.origin).to("cuda", inputs.x.dtype)
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    turned = inputs._replace(x=in_layout(inputs.x, CHANNELS_LAST))
    sides = {"contiguous": (model, inputs), "last": (last, turned), "frozen": (_frozen(model), turned)}
    sides["converted"] = (convkit.convert(copy.deepcopy(last)), turned)
    samplers: dict[str, timers.Sampler] = {}
    for name, (side, own) in sides.items():
        with tuning(name in ("contiguous", "last")):
            accuracy.require_close(inferring(side)(*own), inferring(model)(*inputs))
            samplers[name] = timers.GraphSampler(inferring(side), [own])
    times = _medians(samplers)
    return {"torch": min(times.pop("contiguous"), times.pop("last")), **times}


def _frozen(model: torch.nn.Module) -> torch.nn.Module:
    return convkit.convert(copy.deepcopy(model), frozen=True, channels_last=True)


def _wall_sampler(run: Convolution, inputs: Any, expected: torch.Tensor) -> timers.Sampler:
    for _ in range(3):  # TorchScript optimises during its first calls
        accuracy.require_close(run(*inputs), expected)
    return timers.calibrated_wall_sampler(run, inputs, 0)


def _medians(samplers: dict[str, timers.Sampler], turns: int = _TURNS, seconds: float = 60) -> Times:
    samples = timers.in_turns(list(samplers.values()), turns, seconds, least=6)
    return dict(zip(samplers, map(median, samples), strict=True))


@dataclass(frozen=True)
class Row:
    """Cases and a way to measure them, with the geometric mean and the worst case that they should reach."""

    cases: Callable[[], list[Workload]]
    target: float | None = None
    worst_target: float | None = None
    measure: Callable[..., Times] = on_gpu
    options: dict[str, bool] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return "cuda" if self.measure in (on_gpu, model_on_gpu) else "cpu"


def suite(name: str, **changes: Any) -> Callable[[], list[Workload]]:
    return lambda: [replace(case, problem=replace(case.problem, **changes)) for case in workloads.load(name)]


def _transposed() -> list[Workload]:
    cases = workloads.load("operators") + workloads.load("reported_slow")
    return [case for case in cases if case.problem.transposed and "huge" not in case.tags]


def _models(names: tuple[str, ...], batches: tuple[int, ...], dtype: str) -> Callable[[], list[Workload]]:
    return lambda: [Workload(f"{m}-b{n}", first_layer(n, dtype), origin=m) for m in names for n in batches]


ROWS = {
    "models": Row(suite("gpu_models"), 2.0, 0.9),
    "models-channels-last": Row(suite("gpu_models", layout=CHANNELS_LAST), 2.6, 1.0),
    "models-channels-last-no-bias": Row(suite("gpu_models", layout=CHANNELS_LAST, bias=False), 1.8, 0.9),
    "large-bias": Row(suite("gpu_large", bias=True), 1.4, 1.0),
    "large": Row(suite("gpu_large"), 1.0, 0.85),
    "models-wall": Row(suite("gpu_models"), 1.3, options={"wall": True}),
    "training": Row(suite("gpu_models"), 1.4, options={"backward": True}),
    "training-wall": Row(suite("gpu_models"), options={"backward": True, "wall": True}),
    "transposed": Row(_transposed, 1.5),
    "resnet": Row(_models(("resnet50",), (1, 32), "float16"), 1.2, measure=model_on_gpu),
    "cpu": Row(suite("cpu_mkldnn_vs_thnn"), 1.0, 0.93, on_cpu),
    "cpu-frozen": Row(suite("cpu_mkldnn_vs_thnn"), 1.4, measure=on_cpu, options={"frozen": True}),
    "cpu-resnet": Row(_models(models.NAMES, (1,), "float32"), 1.5, measure=model_on_cpu),
}
