"""The model that CONVKIT_MODEL asks for."""

import importlib
import os
import tempfile
from time import perf_counter
from typing import Any

import torch

from convbench.models import model_layers, ways
from convbench.models.user_model import Request, UserModel, difference
from convbench.timing import memory
from convbench.timing.benchmark import once_per_case

_WARM_UPS = 2  # a frozen model learns from its first calls


class _Model:
    number = rounds = 1
    warmup_time = 0
    timeout = 3600  # for a compiler

    def uses(self, *_: str) -> str:
        return "core" if Request.from_environ().device == "cpu" else "gpu"


class Eager(_Model):
    """Times the model as it is, in any interpreter that has torch."""

    @once_per_case
    def setup(self) -> None:
        self.model = UserModel(Request.from_environ())
        self.model.step(self.model.module)

    def time_step(self) -> None:
        self.model.step(self.model.module)

    def explain_call(self) -> list[dict[str, Any]]:
        return model_layers.record(self.model)


class Ways(_Model):
    param_names = ("way",)
    params = (list(ways.WAYS),)

    @once_per_case
    def setup(self, way: str) -> None:
        # Each way starts with empty compile caches, or its first call would gain from another's. The folders are
        # removed when the command ends.
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = os.path.abspath(tempfile.mkdtemp(dir="."))
        self.model = model = UserModel(request := Request.from_environ())
        self.library = importlib.import_module("convkit")
        start = perf_counter()
        names: dict[str, Any] = {"torch": torch, "convkit": self.library, "model": model.module}
        exec(ways.codes(request.backward)[way], names)
        self.call = names["model"]
        model.step(self.call)
        self.first_call = perf_counter() - start
        if request.threads == 1 and hasattr(os, "sched_setaffinity"):  # or the way on the quieter core would win
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        for _ in range(_WARM_UPS):
            model.step(self.call)

    def time_step(self, way: str) -> None:
        self.model.step(self.call)

    def explain_call(self, way: str) -> dict[str, Any]:
        """Facts about one step.

        `randomness` is how far eager torch differs from itself under another seed, as with dropout.
        """
        model = self.model
        peak = memory.peak_bytes(lambda: model.step(self.call), torch.device(model.request.device))
        found = model.answer(self.call, 0)
        eager = self.library.revert(model.module)
        expected = model.answer(eager, 0)
        facts = {"first_call": self.first_call, "peak_bytes": peak, "difference": difference(found, expected)}
        return facts | {"randomness": difference(model.answer(eager, 1), expected)}
