"""The time of a convolution, and its ratio to the time of torch's own.

Each class gets its `params` from its `group`: the cases of that group's workload files, and its backends.
"""

import importlib.util
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

import convkit
from convbench import models
from convbench.errors import UnavailableError
from convbench.models.compiled import CompiledModel
from convbench.timing import accuracy, references
from convbench.timing.benchmark import ConvBenchmark, function_of, in_comparison, is_first_process, once_per_case, unit
from convbench.timing.harness import Subject, Timed
from convbench.timing.memory import peak_gpu_bytes
from convbench.workloads.catalog import FROZEN, FUSED, IN_LOOP, TUNED, Spec


class _AgainstTorch(ConvBenchmark):
    root, library = Path(__file__).parents[1], convkit

    @unit("× torch")
    def track_ratio(self, case: str, backend: str) -> dict[str, Any]:
        return self.ratios()


class _Forward(_AgainstTorch):
    wall = False  # whether a GPU too is timed in wall time

    @once_per_case
    def setup(self, case: str, backend: str) -> None:
        spec = self.start(case, backend)
        subject = Subject(spec.problem, spec.device, wall=self.wall, unfolds=backend == "thnn")  # makes the tensors
        subject.reference = references.reference(spec.problem, backend)
        self.conv = function_of(convkit, spec)  # convkit.conv2d, or its sibling
        self.options = references.options_of(spec.problem)
        self.backend = "triton" if backend == TUNED else backend
        call = references.bind_function(self.conv, spec.problem, backend=self.backend)
        self.timer = self.verified(subject, call).clock  # raises if the answer is wrong

    def time_conv(self, case: str, backend: str) -> None:
        for x, weight, bias in self.timer.batch:
            self.conv(x, weight, bias, *self.options, backend=self.backend)


class Cpu(_Forward):
    """MKLDNN against THNN, in wall time."""

    group = "cpu"


class AllCores(_Forward):
    """The same on all the machine's cores. It runs on request."""

    group = "all-cores"


class Gpu(_Forward):
    """Triton, cuDNN and CUTLASS in device time, beside cuDNN with its bias fused."""

    group = "gpu"

    def setup(self, case: str, backend: str) -> None:
        (self._set_up_peer if backend == FUSED else super().setup)(case, backend)

    @once_per_case
    def _set_up_peer(self, case: str, backend: str) -> None:
        spec = self.start(case, backend)
        subject = Subject(spec.problem, spec.device)
        self.conv = lambda *arguments, backend: references.fused_cudnn(*arguments)
        self.options, self.backend = references.options_of(spec.problem), backend
        call = references.bind_function(references.fused_cudnn, spec.problem)
        check = partial(accuracy.require_close, expected=subject.reference(*subject.inputs).relu())
        self.timer = self.verified(subject, call, check).clock

    @unit("bytes")
    def track_peak_memory(self, case: str, backend: str) -> int:
        return peak_gpu_bytes(self.ours.call, self.subject.inputs)


class Operators(_Forward):
    """Plain, transposed and pointwise layers of every rank: `auto` on the CPU, Triton and cuDNN on the GPU."""

    group = "operators"


class Overhead(_Forward):
    """A call so small that its wall time is the host's."""

    group = "overhead"
    wall = True


class Backward(_AgainstTorch):
    """The layers of `Operators`, forward and then backward."""

    group = "backward"

    @once_per_case
    def setup(self, case: str, backend: str) -> None:
        spec = self.start(case, backend)
        subject = Subject(spec.problem, spec.device, backward=True)
        self.step = subject.step(references.bind_function(function_of(convkit, spec), spec.problem, backend=backend))
        self.timer = self.verified(subject, self.step).clock

    def time_conv(self, case: str, backend: str) -> None:
        for x, weight, bias in self.timer.batch:
            self.step(x, weight, bias)


class Models(_AgainstTorch):
    """Inference of a whole model after `convkit.convert`, against the model as it was."""

    group = "models"

    @once_per_case
    def setup(self, case: str, backend: str) -> None:
        spec = self.start(case, backend)
        convert, subject = function_of(convkit, spec), Subject(spec.problem, spec.device)
        model = models.build(spec.model).to(spec.device, subject.inputs.x.dtype)
        self.model = convert(models.twin(model), frozen=backend == FROZEN, channels_last=backend == FROZEN)
        subject.reference = references.inferring(model)

        def check(y: torch.Tensor) -> None:
            accuracy.require_close(y, subject.reference(*subject.inputs))

        self.timer = self.verified(subject, references.inferring(self.model), check, warm_ups=2).clock

    @torch.no_grad()
    def time_conv(self, case: str, backend: str) -> None:
        for x, _, _ in self.timer.batch:
            self.model(x)


class _Compilation:
    """A model under our backend, and under Inductor unless two commits are compared."""

    def __init__(self, spec: Spec) -> None:
        if not importlib.util.find_spec("convkit.compile"):
            raise UnavailableError("this commit has no compiler backend")
        self.model = CompiledModel(spec)
        backend = importlib.import_module("convkit.compile").backend
        self.ours = self.model.prepare(backend, checked=is_first_process())
        if not in_comparison():
            self.inductors = self.model.prepare("inductor", checked=False)
        torch.cuda.empty_cache()  # for the models that are compiled beside it


_compilation = lru_cache(maxsize=1)(_Compilation)  # the two series of a case share it


class Compiled(_AgainstTorch):
    """A whole model under `torch.compile(backend="convkit")`, against Inductor. It runs on request."""

    group = "compiled"
    repeat = (4, 10, 0.5)
    timeout = 1200  # for two compilers

    @once_per_case
    def setup(self, case: str, backend: str) -> None:
        self.sides = _compilation(replace(self.start(case, backend), backend=""))
        self.subject, self.ours = self.sides.model.subject, self._with_clock(self.sides.ours)
        self.timer = self.ours.clock

    def _with_clock(self, side: Timed) -> Timed:
        return self.sides.model.in_loop(side) if self.spec.backend == IN_LOOP else side

    def time_conv(self, case: str, backend: str) -> None:
        for inputs in self.timer.batch:
            self.ours.call(*inputs)

    @unit("× torch.compile")
    def track_ratio(self, case: str, backend: str) -> dict[str, Any]:
        return self.ratios(self._with_clock(self.sides.inductors), race=(20, 1.5))

    @unit("bytes")
    def track_peak_memory(self, case: str, backend: str) -> int:
        return self.sides.model.peak_bytes(self.ours)

    @unit("× torch.compile")
    def track_memory_ratio(self, case: str, backend: str) -> float:
        return round(self.sides.model.peak_bytes(self.ours) / self.sides.model.peak_bytes(self.sides.inductors), 4)

    def shared_process(self, case: str, backend: str) -> str:
        """Each model has a process, so that none meets what another left in the allocator or the compiler."""
        return f"{self.group}/{case}"
