"""convkit against torch on this machine: both sides get the same tensors, and are interleaved."""

import copy
import os
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

import convkit
from convkit.backends.call import in_layout

from .. import models, workloads
from ..models.compiled import CompiledModel
from ..timing import accuracy
from ..timing.harness import Subject, Timed, race
from ..timing.inputs import Inputs
from ..timing.references import Convolution, bind, bind_function, fused_cudnn, inferring
from ..workloads import Workload
from ..workloads.catalog import Spec, compiled_models, first_layer
from ..workloads.problem import CHANNELS_LAST, Problem

Times = dict[str, float]  # seconds a call: "torch", then the side that the row is about, then any others

_LOOP_CALLS = 100
_ROUNDS = 10
_WARM_UPS = 2  # TorchScript and a frozen model both learn from their first calls


@contextmanager
def tuning(on: bool) -> Iterator[None]:
    """Lets both torch and convkit tune inside the block, or neither of them. Untuned calls ignore stored tuning."""
    before = torch.backends.cudnn.benchmark, os.environ.get("CONVKIT_TUNING", "on")
    torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = on, "off"
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark, os.environ["CONVKIT_TUNING"] = before


class _WithTuning(Timed):
    """A call that is prepared and sampled with tuning on or off."""

    def __init__(self, on: bool, prepare: Callable[[], Timed]) -> None:
        with tuning(on):
            timed = prepare()
        super().__init__(timed.call, timed.clock, timed.first_call)
        self._on = on

    def sample(self) -> float:
        with tuning(self._on):
            return super().sample()


def on_gpu(case: Workload, wall: bool = False, backward: bool = False, inductor: bool = False) -> Times:
    """Times the Triton kernels. "first_call" is the seconds that our first, tuning call took."""
    p, subject = case.problem, Subject(case.problem, "cuda", backward, wall)
    ours = bind(convkit, p, backend="triton")
    calls = {"torch": bind(F, p), "tuned": ours, "untuned": ours, "auto": bind(convkit, p)}
    if inductor:
        torch.compiler.reset()
        calls["inductor"] = torch.compile(calls["torch"], mode="max-autotune-no-cudagraphs", dynamic=False)
    prepare = partial(subject.prepare, check=subject.verify, calls=_LOOP_CALLS)
    sides = {name: _WithTuning(name != "untuned", partial(prepare, subject.step(call))) for name, call in calls.items()}
    return _medians(sides) | {"first_call": sides["tuned"].first_call}


def against_fused(case: Workload) -> Times:
    """Times the untuned Triton kernels against the faster of torch's convolution and fused cuDNN. torch may tune."""
    p, subject = case.problem, Subject(case.problem, "cuda")
    with tuning(True):
        rectified = partial(accuracy.require_close, expected=subject.reference(*subject.inputs).relu())
        sides = {"plain": subject.prepare(subject.reference, None)}
        sides["fused"] = subject.prepare(bind_function(fused_cudnn, p), rectified)
    with tuning(False):
        for name, backend in (("untuned", "triton"), ("auto", "auto")):
            sides[name] = subject.prepare(bind(convkit, p, backend=backend), subject.verify)
    times = _medians(sides)
    return {"torch": min(times.pop("plain"), times.pop("fused")), **times}


def weight_gradient(case: Workload) -> Times:
    """The weight's gradient alone, on the untuned Triton kernels. torch may tune."""
    p, subject = case.problem, Subject(case.problem, "cuda", backward=True)
    dy, options = subject.gradient, (p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups)

    def torchs(x: torch.Tensor, w: torch.Tensor, bias: object) -> torch.Tensor:
        return torch.ops.aten.convolution_backward(dy, x, w, None, *options, (False, True, False))[1]

    def ours(x: torch.Tensor, w: torch.Tensor, bias: object) -> torch.Tensor:
        return torch.ops.convkit.convolution_backward(dy, x, w, *options, "triton", (False, True, False))[0]

    with tuning(True):
        sides = {"torch": subject.prepare(torchs, None)}
        check = partial(accuracy.require_close, expected=torchs(*subject.inputs))
    with tuning(False):
        return _medians(sides | {"untuned": subject.prepare(ours, check)})


@tuning(False)
@torch.no_grad()
def on_cpu(case: Workload, frozen: bool = False) -> Times:
    """Times `auto` against torch's function, or with `frozen` a frozen module against torch's module.

    The frozen module's input is already channels-last.
    """
    p, subject = case.problem, Subject(case.problem, "cpu")
    if not frozen:
        return _medians(_prepared(subject, {"torch": subject.reference, "auto": bind(convkit, p)}), 60, 1.5)
    theirs = _module(p, *subject.inputs[1:])
    ours = _frozen(theirs)
    calls = {"torch": lambda x, w, bias: theirs(x), "frozen": lambda x, w, bias: ours(x)}
    return _medians(_prepared(subject, calls, channels_last=["frozen"]), 60, 1.5)


def _module(p: Problem, w: torch.Tensor, bias: torch.Tensor | None) -> torch.nn.Module:
    options = {"stride": p.stride, "padding": p.padding, "dilation": p.dilation, "groups": p.groups, "bias": p.bias}
    options |= {"output_padding": p.extra} if p.transposed else {}
    name = f"ConvTranspose{p.rank}d" if p.transposed else f"Conv{p.rank}d"
    module = getattr(torch.nn, name)(p.x[1], p.y[1], p.w[2:], **options)
    module.load_state_dict({"weight": w} | ({} if bias is None else {"bias": bias}), assign=True)
    return module


@tuning(False)
def model_on_cpu(case: Workload) -> Times:
    model, subject = models.build(case.origin), Subject(case.problem, "cpu")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        optimized = torch.jit.optimize_for_inference(torch.jit.trace(model, subject.inputs.x))
    sides = {"torch": model, "frozen": _frozen(model), "optimize_for_inference": optimized}
    return _medians(_prepared(subject, {name: inferring(side) for name, side in sides.items()}), 30)


def model_on_gpu(case: Workload) -> Times:
    """Times a converted model, frozen and not, against the faster of torch's two layouts. Only torch may tune."""
    subject = Subject(case.problem, "cuda")
    model = models.build(case.origin).to("cuda", subject.inputs.x.dtype)
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    theirs = {"contiguous": inferring(model), "last": inferring(last)}
    ours = {"frozen": inferring(_frozen(model)), "converted": inferring(convkit.convert(copy.deepcopy(last)))}
    with tuning(True):
        sides = _prepared(subject, theirs, channels_last=["last"])
    with tuning(False):
        sides |= _prepared(subject, ours, channels_last=ours, reference=theirs["contiguous"])
    times = _medians(sides)
    return {"torch": min(times.pop("contiguous"), times.pop("last")), **times}


def compiled(case: Workload, max_autotune: bool = False, given: torch.nn.Module | None = None) -> Times:
    """Times our compiler backend on the case's model, or a `given` one. torch is Inductor, with the same settings."""
    from convkit.compile import backend

    mode = "max-autotune-no-cudagraphs" if max_autotune else None
    with tuning(True):  # only cuDNN and Inductor then tune
        model = CompiledModel(Spec("compiled", case.name, "convkit", case.problem, model=case.origin), given)
        sides = {"torch": model.prepare("inductor", mode), "backend": model.prepare(backend, mode)}
    return _medians(sides, 30, 20) if model.subject.inputs.x.is_cuda else _medians(sides, 300, 60)


def _frozen(model: torch.nn.Module) -> torch.nn.Module:
    return convkit.convert(copy.deepcopy(model), frozen=True, channels_last=True)


def _prepared(
    subject: Subject,
    calls: Mapping[str, Convolution],
    channels_last: Container[str] = (),
    reference: Convolution | None = None,
) -> dict[str, Timed]:
    """Prepares each call, and checks it against `reference` or else the first call.

    The calls that are named in `channels_last` get their input in that layout.
    """
    check = partial(accuracy.require_close, expected=(reference or next(iter(calls.values())))(*subject.inputs))
    last = Inputs(in_layout(subject.inputs.x, CHANNELS_LAST), *subject.inputs[1:])
    return {
        name: subject.prepare(call, check, last if name in channels_last else None, warm_ups=_WARM_UPS)
        for name, call in calls.items()
    }


def _medians(sides: Mapping[str, Timed], rounds: int = _ROUNDS, seconds: float = 60) -> Times:
    return {name: median(samples) for name, samples in race(sides, rounds, seconds, least=6).items()}


@dataclass(frozen=True)
class Row:
    """A row of the `speedups` table: its cases, and the function that measures each."""

    cases: Callable[[], list[Workload]]
    measure: Callable[..., Times] = on_gpu
    options: dict[str, bool] = field(default_factory=dict)
    on_request: bool = False

    @property
    def device(self) -> str:
        if self.measure is compiled:
            return "cuda" if self.cases()[0].name.endswith("-gpu") else "cpu"
        return "cpu" if self.measure in (on_cpu, model_on_cpu) else "cuda"


def suite(name: str, **changes: Any) -> Callable[[], list[Workload]]:
    return lambda: [replace(case, problem=replace(case.problem, **changes)) for case in workloads.load(name)]


def _transposed() -> list[Workload]:
    cases = workloads.load("operators") + workloads.load("reported_slow")
    return [case for case in cases if case.problem.transposed and "huge" not in case.tags]


def _models(names: tuple[str, ...], batches: tuple[int, ...], dtype: str) -> Callable[[], list[Workload]]:
    return lambda: [Workload(f"{m}-b{n}", first_layer(n, dtype), origin=m) for m in names for n in batches]


def _compiled(device: str) -> Callable[[], list[Workload]]:
    return lambda: [Workload(s.case, s.problem, origin=s.model) for s in compiled_models() if s.device == device]


ROWS = {
    "models": Row(suite("gpu_models")),
    "models-channels-last": Row(suite("gpu_models", layout=CHANNELS_LAST)),
    "models-channels-last-no-bias": Row(suite("gpu_models", layout=CHANNELS_LAST, bias=False)),
    "large-bias": Row(suite("gpu_large", bias=True)),
    "large": Row(suite("gpu_large")),
    "wide-images": Row(suite("gpu_wide_images"), against_fused),
    "large-fused": Row(suite("gpu_large"), against_fused),
    "models-fused": Row(suite("gpu_models"), against_fused),
    "models-channels-last-fused": Row(suite("gpu_models", layout=CHANNELS_LAST), against_fused),
    "wide-images-weight-gradient": Row(suite("gpu_wide_images"), weight_gradient),
    "large-weight-gradient": Row(suite("gpu_large"), weight_gradient),
    "models-wall": Row(suite("gpu_models"), options={"wall": True}),
    "training": Row(suite("gpu_models"), options={"backward": True}),
    "training-wall": Row(suite("gpu_models"), options={"backward": True, "wall": True}),
    "transposed": Row(_transposed),
    "resnet": Row(_models(("resnet50",), (1, 32), "float16"), measure=model_on_gpu),
    "compiled": Row(_compiled("cuda"), compiled, on_request=True),
    "compiled-max-autotune": Row(_compiled("cuda"), compiled, {"max_autotune": True}, on_request=True),
    "cpu": Row(suite("cpu_mkldnn_vs_thnn"), on_cpu),
    "cpu-frozen": Row(suite("cpu_mkldnn_vs_thnn"), measure=on_cpu, options={"frozen": True}),
    "cpu-resnet": Row(_models(("resnet50", "resnext50"), (1,), "float32"), measure=model_on_cpu),
    "cpu-compiled": Row(_compiled("cpu"), compiled, on_request=True),
}
