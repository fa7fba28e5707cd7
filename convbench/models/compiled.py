"""A whole model under `torch.compile`, with the same settings for every backend."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from ..errors import WrongResultError
from ..timing import accuracy, memory
from ..timing.clocks import WallClock
from ..timing.harness import Subject, Timed
from ..timing.references import Convolution, inferring
from ..workloads.catalog import Spec, is_training
from ..workloads.problem import CHANNELS_LAST

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_WARM_UPS = 2
_STEPS_IN_A_GRAPH = 2
_LOOP_SECONDS = 0.08  # of one sample, so that the host has time to run ahead of the GPU


class CompiledModel:
    """Prepares one model for timing under any backend. The model is the one that `spec` names, unless one is given.

    For inference, the model is cast to the spec's dtype and its weights are frozen. A training step is forward and
    backward, with weights in fp32 and autocast to that dtype. A GPU is timed in device time.
    """

    def __init__(self, spec: Spec, model: nn.Module | None = None) -> None:
        torch.compiler.reset()
        torch.backends.cudnn.benchmark = True
        self._training, self._dtype = is_training(spec.case), getattr(torch, spec.problem.dtype)
        if self._training:
            self.subject = Subject(replace(spec.problem, dtype="float32"), spec.device, graph_calls=_STEPS_IN_A_GRAPH)
        else:
            self.subject = Subject(spec.problem, spec.device)
        x, model = self.subject.inputs.x, (models.build(spec.model) if model is None else model).to(spec.device)
        if self._training:
            _open_branches(model)
        else:
            _calibrate(model, x.float())
        self.model = model.to(x.dtype).train(self._training)
        if spec.problem.layout == CHANNELS_LAST and x.dim() in _LAST:
            for weight in self.model.parameters():  # the module's own `to` refuses 4D and 5D tensors together
                if weight.dim() == x.dim():
                    weight.data = weight.to(memory_format=_LAST[x.dim()])

    def prepare(self, backend: str | Callable[..., Any], mode: str | None = None, checked: bool = True) -> Timed:
        """Compiles, and checks that the result or the gradients are about as close to fp32 as eager torch's."""
        from torch._inductor import config

        model = copy.deepcopy(self.model)
        call = self._call(model, torch.compile(model, backend=backend, mode=mode, dynamic=False), self._dtype)
        with config.patch(freezing=not self._training):
            return self.subject.prepare(call, self._check if checked else None, warm_ups=_WARM_UPS)

    def in_loop(self, side: Timed) -> Timed:
        """A prepared side with the clock of a plain Python loop, which also counts the host's time."""
        inputs = self.subject.inputs
        calls = max(2, math.ceil(_LOOP_SECONDS / WallClock(inputs, 2).sample(side.call)))
        return Timed(side.call, WallClock(inputs, calls), side.first_call)

    def peak_bytes(self, side: Timed) -> int:
        """The most memory in tensors during a call of a prepared side, with the weights and their gradients."""
        inputs = self.subject.inputs
        peak = memory.peak_gpu_bytes if inputs.x.is_cuda else memory.peak_cpu_bytes
        return peak(side.call, inputs) + sum(weight.nbytes for weight in self.model.parameters())

    def error(self, found: Any) -> float:
        """How far a call's result is from eager torch's in fp32. For gradients, that is a share of their length."""
        if self._training:
            return ((_joined(found) - self._exact).norm() / self._exact.norm()).item()
        return accuracy.error(found, self._exact)

    def _call(self, model: nn.Module, forward: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Convolution:
        """Inference, or a training step that returns the gradients and leaves none in the model."""
        weights = list(model.parameters())

        def step(x: Tensor, w: object, bias: object) -> Any:
            with torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
                y = forward(x).float()
            y.square().mean().backward()
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            for weight in weights:
                weight.grad = None
            return gradients

        return step if self._training else inferring(forward)

    @cached_property
    def _exact(self) -> Tensor:
        model, (x, w, bias) = copy.deepcopy(self.model).float(), self.subject.inputs
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            found: Any = self._call(model, model, torch.float32)(x.float(), w, bias)
        return _joined(found) if self._training else found

    @cached_property
    def _allowed_error(self) -> float:
        eager = copy.deepcopy(self.model)
        error = self.error(self._call(eager, eager, self._dtype)(*self.subject.inputs))
        return max((3 if self._training else 4) * error, 1e-2)

    def _check(self, found: Any) -> None:
        if not (error := self.error(found)) <= self._allowed_error:
            what = "the gradients are" if self._training else "the result is"
            raise WrongResultError(f"{what} off by {error:.3g}, where {self._allowed_error:.3g} is allowed")


def _joined(gradients: list[Tensor]) -> Tensor:
    return torch.cat([gradient.flatten() for gradient in gradients])


def _norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    return [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]


def _open_branches(model: nn.Module) -> None:
    """Gives a nonzero weight to each norm that starts at zero, or its branch would have no gradients to check."""
    for norm in _norms(model):
        if norm.affine and not norm.weight.any():
            nn.init.constant_(norm.weight, 0.3)


@torch.no_grad()
def _calibrate(model: nn.Module, x: Tensor) -> None:
    """Gives the batch norms real statistics. With their initial ones, a deep model's result vanishes in fp16."""
    if norms := _norms(model):
        for norm in norms:
            norm.momentum = 1.0
        model.train()(x)
