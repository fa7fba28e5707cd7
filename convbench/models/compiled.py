"""A whole model under `torch.compile`, with the same settings for every backend: channels-last, and frozen weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from ..errors import WrongResultError
from ..timing import accuracy
from ..timing.harness import Subject, Timed
from ..timing.references import Convolution, inferring
from ..workloads.catalog import Spec, is_training

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_WARM_UPS = 2


class CompiledModel:
    """Prepares one model for timing under any backend.

    It is the spec's, unless a `model` is given. Inference on a GPU is timed in device time. Training is timed in
    wall time, forward and backward.
    """

    def __init__(self, spec: Spec, model: nn.Module | None = None) -> None:
        torch.compiler.reset()
        torch.backends.cudnn.benchmark = True
        self._training = is_training(spec.case)
        self.subject = Subject(spec.problem, spec.device, wall=self._training)
        x, model = self.subject.inputs.x, (models.build(spec.model) if model is None else model).to(spec.device)
        _calibrate(model, x.float())
        layout = _LAST.get(x.dim(), torch.preserve_format)
        self.model = model.to(x.dtype).train(self._training)
        for weight in self.model.parameters():  # the module's own `to` refuses 4D and 5D tensors together
            if weight.dim() == x.dim():
                weight.data = weight.to(memory_format=layout)
        with torch.no_grad():
            self._exact = copy.deepcopy(self.model).float()(x.float())
            self._allowed = max(4 * accuracy.error(self.model(x), self._exact), 1e-2)

    def _step(self, backend: str | Callable[..., Any], mode: str | None) -> Convolution:
        """The model's call, which is compiled when it is first made."""
        model = copy.deepcopy(self.model)
        compiled = torch.compile(model, backend=backend, mode=mode, dynamic=False)

        def train(x: Tensor, w: object, bias: object) -> Tensor:
            model.zero_grad()
            (y := compiled(x)).float().square().mean().backward()
            return y.detach()

        return train if self._training else inferring(compiled)

    def prepare(self, backend: str | Callable[..., Any], mode: str | None = None) -> Timed:
        """Compiles, and checks that the result is about as close to fp32 as eager torch's."""
        from torch._inductor import config

        with config.patch(freezing=not self._training):
            return self.subject.prepare(self._step(backend, mode), self._check, warm_ups=_WARM_UPS)

    def _check(self, y: Tensor) -> None:
        if not (error := accuracy.error(y, self._exact)) <= self._allowed:
            raise WrongResultError(f"the result is off by {error:.3g} of the largest value")


@torch.no_grad()
def _calibrate(model: nn.Module, x: Tensor) -> None:
    """Gives the batch norms real statistics. With their first ones, a deep model's result vanishes in fp16."""
    if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(x)
