"""What a series times: our side, torch's side, their inputs, and the test of our result."""

import copy
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from . import accuracy, models
from .errors import UnavailableError
from .inputs import Inputs, make_gradient, make_inputs
from .references import Convolution, bind, function_name, reference, with_backward
from .series import FROZEN, TUNED, Series


class Subject(NamedTuple):
    ours: Convolution
    torchs: Convolution
    inputs: Inputs
    verify: Callable[[Any], None]  # takes what `ours` returned


def backend_of(series: Series) -> str:
    return "triton" if series.backend == TUNED else series.backend


def of_series(library: ModuleType | None, s: Series) -> Subject:
    p, inputs = s.problem, make_inputs(s.problem, s.device)
    if library is None:
        torchs = bind(F, p)
        return Subject(
            torchs, torchs, inputs, lambda y: accuracy.require_close(y, torchs(*accuracy.in_float64(inputs)))
        )
    if not hasattr(library, needed := "convert" if s.model else function_name(p)):
        raise UnavailableError(f"this commit has no {needed}")
    if s.model:
        return _of_model(library, s, inputs)
    ours = bind(library, p, backend=backend_of(s))
    if s.group != "backward":
        torchs = reference(p, backend_of(s))
        may_differ = (s.backend, s.device, p.dtype) == ("auto", "cpu", "float32")
        ulps = accuracy.OTHER_KERNEL_ULPS if may_differ else accuracy.ULPS
        return Subject(ours, torchs, inputs, lambda y: accuracy.verify(p, inputs, y, torchs(*inputs), ulps))
    dy = make_gradient(p, s.device)
    ours, step = with_backward(ours, dy), with_backward(bind(F, p), dy)
    return Subject(ours, step, inputs, lambda found: accuracy.verify_step(p, inputs, dy, found, step(*inputs)))


def _of_model(library: ModuleType, s: Series, inputs: Inputs) -> Subject:
    model = models.build(s.model).to(s.device, inputs.x.dtype)
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    converted = library.convert(twin, frozen=s.backend == FROZEN, channels_last=s.backend == FROZEN)
    ours, torchs = inferring(converted), inferring(model)
    return Subject(ours, torchs, inputs, lambda y: accuracy.require_close(y, torchs(*inputs)))


def inferring(model: Any) -> Convolution:
    """A model in the form that timers take."""
    return torch.no_grad()(lambda x, w, bias: model(x))
