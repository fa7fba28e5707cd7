"""The convolutions of a user's model, recorded in an interpreter that may have no convkit."""

from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.utils._python_dispatch import TorchDispatchMode

from .user_model import UserModel

_OPTIONS = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.place = ""
        self.cases: dict[str, dict[str, Any]] = {}
        self._names: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (torch.ops.aten.convolution, torch.ops.aten._convolution):
            x, w, bias = args[:3]
            last = any(suggest_memory_format(tensor) != torch.contiguous_format for tensor in (x, w))
            case = {"x": list(x.shape), "w": list(w.shape), "bias": bias is not None, "dtype": str(x.dtype)}
            case |= dict(zip(_OPTIONS, args[3:], strict=False), layout="channels_last" if last else "contiguous")
            if (key := repr(case)) not in self.cases:
                self._names[name := self.place or "conv"] += 1
                number = self._names[name]
                self.cases[key] = case | {"name": name if number == 1 else f"{name} #{number}", "count": 0}
            self.cases[key]["count"] += 1
        return func(*args, **kwargs or {})


def record(model: UserModel) -> list[dict[str, Any]]:
    """Runs the model, and returns its convolutions as the cases of a workload file.

    Each is named after the module that was entered last before it first ran.
    """
    names = {module: name for name, module in model.module.named_modules()}
    with ExitStack() as stack:
        recorder = stack.enter_context(_Recorder())
        hook = torch.nn.modules.module.register_module_forward_pre_hook
        stack.enter_context(hook(lambda module, _: setattr(recorder, "place", names.get(module, ""))))
        model.step(model.module)
    return list(recorder.cases.values())
