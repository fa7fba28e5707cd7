"""`convkit.capture`, which records the convolutions that a model runs."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._prims_common import suggest_memory_format
from torch.utils._python_dispatch import TorchDispatchMode

from . import files
from .describe import per_axis
from .problem import CHANNELS_LAST, CONTIGUOUS, Problem

_aten = torch.ops.aten


class WorkloadWarning(UserWarning):
    """A convolution of the model was left out."""


@dataclass(frozen=True)
class Workload:
    """One distinct convolution, and how often the model runs it."""

    name: str
    problem: Problem
    tags: tuple[str, ...] = ()
    count: int = 1
    origin: str = ""

    def as_json(self) -> dict[str, Any]:
        """Returns the workload as an entry of a workload file. Rarely used fields appear only if they are set."""
        usual = asdict(self.problem)
        rare = {name: usual.pop(name) for name in ("transposed", "output_padding")}
        rare |= {"count": self.count > 1 and self.count, "tags": self.tags, "origin": self.origin}
        return {"name": self.name, **usual, **{name: value for name, value in rare.items() if value}}


class Capture(list[Workload]):
    """A model's distinct convolutions in the order in which they first ran, each with its `count`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a workload file, in JSON with one case on each line."""
        cases = ",\n".join(json.dumps(case.as_json(), ensure_ascii=False) for case in self)
        files.write_text(Path(path), f"[\n{cases}\n]\n")


def capture(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Capture:
    """Run `model(*inputs, **kwargs)` once, without gradients, and record every convolution in it.

    A case is named after the module in which it first ran. The model's buffers are left as they were.
    """
    modules = dict(model.named_modules()) if isinstance(model, nn.Module) else {}
    recorder = _Recorder()
    with (
        _buffers_kept(model),
        _following({module: name for name, module in modules.items()}, recorder.places),
        torch.compiler.set_stance("force_eager"),
        torch.no_grad(),
        recorder,
    ):
        model(*inputs, **kwargs)
    return Capture(replace(case, count=recorder.counts[problem]) for problem, case in recorder.cases.items())


class _Recorder(TorchDispatchMode):
    """Records convolutions.

    It sits below autocast, "same" padding and TorchScript, so it sees each call as a kernel would.
    """

    records_convolutions = True

    def __init__(self) -> None:
        super().__init__()
        self.places: list[str] = []
        self.cases: dict[Problem, Workload] = {}
        self.counts: Counter[Problem] = Counter()
        self._names: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (_aten.convolution, _aten._convolution):
            result = func(*args, **kwargs or {})
            self._record(*args[:9])
            return result
        if "conv" in func.__name__:  # in inference mode conv2d arrives whole
            with self:
                if (result := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return result
            if "convolution" in func.__name__ or "conv2d" in func.__name__:
                warnings.warn(f"{func} is not torch's own convolution, and is left out", WorkloadWarning, 2)
        return func(*args, **kwargs or {})

    def _record(self, x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> None:
        stride, padding, dilation, transposed, output_padding, groups = options
        rank, place = x.dim() - 2, next((name for name in reversed(self.places) if name), "conv")
        last = any(suggest_memory_format(tensor) != torch.contiguous_format for tensor in (x, w))
        try:
            problem = Problem(
                x=tuple(x.shape),
                w=tuple(w.shape),
                stride=per_axis(stride, rank),
                padding=per_axis(padding, rank),
                dilation=per_axis(dilation, rank),
                groups=groups,
                dtype=str(x.dtype).removeprefix("torch."),
                bias=bias is not None,
                layout=CHANNELS_LAST if last else CONTIGUOUS,
                transposed=transposed,
                output_padding=per_axis(output_padding, rank) if transposed else (),
            )
        except ValueError as error:
            warnings.warn(f"a convolution in {place} is left out: {error}", WorkloadWarning, 2)
            return
        if problem not in self.cases:
            self._names[place] += 1
            number = self._names[place]
            self.cases[problem] = Workload(place if number == 1 else f"{place} #{number}", problem)
        self.counts[problem] += 1


@contextmanager
def _following(names: dict[nn.Module, str], places: list[str]) -> Iterator[None]:
    """Keeps `places` up to date as a stack of the names of the modules that are running."""

    def enter(module: nn.Module, inputs: Any) -> None:
        places.append(names.get(module, ""))

    def leave(module: nn.Module, inputs: Any, result: Any) -> None:
        del places[-1:]

    hooks = nn.modules.module
    with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave, always_call=True):
        yield


@contextmanager
def _buffers_kept(model: object) -> Iterator[None]:
    """Restores the model's buffers on exit, so that a batch norm in training mode does not learn from the example."""
    training = [m for m in model.modules() if getattr(m, "training", False)] if isinstance(model, nn.Module) else []
    buffers = [b for module in training for b in module.buffers(recurse=False) if not nn.parameter.is_lazy(b)]
    kept = [buffer.detach().clone() for buffer in buffers]
    try:
        yield
    finally:
        for buffer, value in zip(buffers, kept, strict=True):
            if not buffer.is_meta and not torch.equal(buffer, value):
                buffer.data.copy_(value)
