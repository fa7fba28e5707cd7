"""A user's whole model, from a function that returns it with its inputs. This needs only torch."""

import importlib
import json
import math
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_VARIABLE = "CONVKIT_MODEL"


class ModelError(Exception):
    """The model cannot be imported or built. That is no fault of the way of running it."""

    outcome = "absent"


@dataclass(frozen=True)
class Request:
    """What the measuring processes are to run. `function` is module:function, as seen from `folder`."""

    function: str
    folder: str
    device: str
    threads: int
    backward: bool = False
    tf32: bool = True
    tune: bool = False

    def as_environ(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environ(cls) -> "Request":
        return cls(**json.loads(os.environ[_VARIABLE]))


def summary(error: BaseException) -> str:
    first = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def imported(name: str) -> Callable[..., Any]:
    """Imports `module:function` or `file.py:function`, also from the current folder. Raises ModelError."""
    module, _, path = name.rpartition(":")
    if not module or not path:
        raise ModelError(f"{name} is not module:function")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        found: Any = importlib.import_module(module)
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except (Exception, SystemExit) as error:  # whatever the user's module raises
        raise ModelError(f"{name} cannot be imported: {summary(error)}") from None
    if not callable(found):
        raise ModelError(f"{name} is not a function")
    return found


class UserModel:
    """The model on its device, in evaluation mode, or in training mode if the backward pass is measured too."""

    def __init__(self, request: Request) -> None:
        self.request = request
        os.chdir(request.folder)
        torch.set_num_threads(request.threads)
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = request.tf32, request.tune
        function = imported(request.function)
        _seed(0)  # so that every process builds the same model
        try:
            made = function()
        except (Exception, SystemExit) as error:
            raise ModelError(f"{request.function} cannot build the model: {summary(error)}") from None
        if not (isinstance(made, tuple | list) and len(made) > 1 and isinstance(made[0], nn.Module)):
            raise ModelError(f"{request.function} must return a torch.nn.Module and its inputs")
        given = made[1] if len(made) == 2 else made[1:]
        kwargs = dict(given) if isinstance(given, Mapping) else {}
        args = () if isinstance(given, Mapping) else tuple(given) if isinstance(given, tuple | list) else (given,)
        try:
            self.module = made[0].to(request.device).train(request.backward)
            self.args, self.kwargs = tree_map_only(Tensor, lambda t: t.detach().to(request.device), (args, kwargs))
        except RuntimeError as error:
            raise ModelError(f"the model cannot be moved to {request.device}: {summary(error)}") from None
        self._gradients: list[Tensor] = []

    def step(self, call: Callable[..., Any]) -> list[Tensor]:
        """Runs the model, or what stands for it, and waits for the device. Returns its floating-point outputs."""
        with torch.set_grad_enabled(self.request.backward):
            outputs = [tensor for tensor in _tensors(call(*self.args, **self.kwargs)) if tensor.is_floating_point()]
        if self.request.backward:
            if not (roots := [tensor for tensor in outputs if tensor.requires_grad]):
                raise ModelError("no output of the model takes a gradient, so it has no backward pass")
            self._gradients = self._gradients or list(map(_gradient_for, roots))
            self.module.zero_grad()
            torch.autograd.backward(roots, self._gradients)
        if self.request.device != "cpu":
            torch.cuda.synchronize(self.request.device)
        return outputs

    def answer(self, call: Callable[..., Any], seed: int) -> list[list[Tensor]]:
        """Runs a seeded step. Returns a list of parts: one for each output, and a last one with all the gradients."""
        _seed(seed)
        outputs = [[tensor.detach().clone()] for tensor in self.step(call)]
        return [*outputs, [p.grad.clone() for p in self.module.parameters() if p.grad is not None]]


def difference(found: list[list[Tensor]], expected: list[list[Tensor]]) -> float:
    """Returns the relative error of the part that differs most between two results of `answer`."""
    if [[t.shape for t in part] for part in found] != [[t.shape for t in part] for part in expected]:
        return math.inf

    def of_part(ours: list[Tensor], theirs: list[Tensor]) -> float:
        apart = size = 0.0
        for a, b in zip(ours, theirs, strict=True):
            a, b = a.double(), b.double()
            alike = (a == b) | (a.isnan() & b.isnan())
            apart += (a - b)[~alike].nan_to_num(math.inf, math.inf, math.inf).square().sum().item()
            size += b[b.isfinite()].square().sum().item()
        return math.sqrt(apart / max(size, 1e-300))

    return max(map(of_part, found, expected))


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)


def _gradient_for(output: Tensor) -> Tensor:
    """Returns a seeded random gradient. A gradient of all ones would vanish in a norm."""
    values = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return (values / math.sqrt(max(1, output.numel()))).to(output)


def _tensors(result: object) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, Mapping | tuple | list):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors(item)
    elif is_dataclass(result):
        yield from _tensors([getattr(result, field.name) for field in fields(result)])
