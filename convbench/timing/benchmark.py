"""What convkit's asv classes share: their cases, how often they sample, and what they tell convtrack's plugin."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from convtrack.measure.disturbance import cores, without_waiting
from convtrack.measure.interleave import interleave

from ..errors import UnavailableError
from ..workloads import catalog
from ..workloads.catalog import Spec
from . import accuracy, device_code, inspection, memory, throttling
from .harness import Check, Subject, Timed
from .references import Convolution, function_name
from .versions import software as software  # for the tracker, which records it with each result

_WALL_RACE, _DEVICE_RACE = (20, 0.12), (10, 0.03)  # at most so many rounds and seconds for a ratio
_last_setup: dict[object, dict[str, Any]] = {}


def unit(name: str) -> Callable[[Any], Any]:
    """Gives a `track_` method its unit."""

    def label(method: Any) -> Any:
        method.unit = name
        return method

    return label


def once_per_case(setup: Callable[..., None]) -> Callable[..., None]:
    """Makes a `setup` run once for each case. asv calls it before every sample, and on a new object for each method."""

    @functools.wraps(setup)
    def kept(self: Any, *params: str) -> None:
        if (key := (type(self), params)) not in _last_setup:
            _last_setup.clear()
            setup(self, *params)
            _last_setup[key] = vars(self).copy()
        vars(self).update(_last_setup[key])

    return kept


def is_first_process() -> bool:
    """Whether this is a case's first process. A comparison starts many, and only the first checks the answer."""
    return os.environ.get("CONVTRACK_PAIR", "0") == "0"


def in_comparison() -> bool:
    """Whether two commits are set against each other, so that no ratio to a reference is taken."""
    return "CONVTRACK_PAIR" in os.environ


def function_of(library: ModuleType, spec: Spec) -> Any:
    """`conv2d`, or the sibling that the case needs. An old commit may lack it."""
    if not hasattr(library, name := "convert" if spec.model else function_name(spec.problem)):
        raise UnavailableError(f"this commit has no {name}")
    return getattr(library, name)


class ConvBenchmark:
    """The base of convkit's asv classes.

    A subclass names its `group`, and gets that group's cases and backends as its `params`.
    """

    group: str
    root = Path()  # of the checkout, whose workload files are read
    library: ModuleType | None = None
    param_names = ("case", "backend")
    version = "1"  # by default asv drops a benchmark's history when its source changes
    number = rounds = 1  # `timer` has a batch of calls, and divides by their number
    repeat: Any = (3, 10, 0.04)  # verdicts come from the ratio, which gets more time
    warmup_time = 0
    timeout = float(os.environ.get("CONVKIT_TIMEOUT", 120))

    def __init_subclass__(cls) -> None:
        if "group" in vars(cls):
            specs = [spec for spec in cls.specs().values() if spec.group == cls.group]
            backends = dict.fromkeys([*catalog.BACKENDS[cls.group], *(spec.backend for spec in specs)])
            cls.params = [list(dict.fromkeys(spec.case for spec in specs)), list(backends)]  # type: ignore[attr-defined]

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return catalog.tracked(cls.root)

    def _spec(self, case: str, backend: str) -> Spec | None:
        return self.specs().get(f"{self.group}/{case}/{backend}")

    def start(self, case: str, backend: str) -> Spec:
        """Sets this process up for a case and returns the case's spec, or raises to skip it."""
        if not (spec := self._spec(case, backend)) or spec.skip_reason:
            raise UnavailableError(self.skip_reason(case, backend))
        if spec.device == "cpu":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # autograd starts every device that it sees
        memory.keep_freed_memory()
        os.environ["CONVKIT_TUNING"] = "off"  # the untuned series must not find stored tuning
        torch.backends.cudnn.benchmark = spec.backend in (catalog.TUNED, catalog.FUSED)
        torch.set_num_threads(len(cores()) if spec.group == "all-cores" else catalog.threads())
        if in_comparison():  # a comparison takes no ratio, so the time itself must be steady
            self.repeat, self.warmup_time = 0, -1
        self.spec = spec
        return spec

    def verified(self, subject: Subject, call: Convolution, check: Check | None = None, **options: Any) -> Timed:
        """Prepares and checks the call, as `Subject.prepare` does.

        The case is skipped if this commit refuses the call.
        """
        spec = self.spec
        may_differ = (spec.backend, spec.device, spec.problem.dtype) == ("auto", "cpu", "float32")
        ulps = accuracy.other_kernel_ulps(spec.problem, subject.gradient is not None) if may_differ else accuracy.ULPS
        check = check or functools.partial(subject.verify, ulps=ulps)
        try:
            self.subject = subject
            self.ours = subject.prepare(call, check if is_first_process() else None, **options)
        except Exception as error:
            if self.library and isinstance(error, self.library.UnsupportedError):
                raise UnavailableError(str(error)) from None
            if isinstance(error, ValueError) and "unknown backend" in str(error):
                raise UnavailableError(f"this commit has no {spec.backend} backend") from None
            raise
        return self.ours

    def ratios(self, reference: Timed | None = None, race: tuple[int, float] | None = None) -> dict[str, Any]:
        """Our time over the reference's, interleaved in this process, as samples for asv.

        `race` is the most rounds and seconds, for calls that are too long for the usual ones.
        """
        subject = self.subject
        sides = self.ours, reference or subject.prepare(subject.reference, None)
        on_one_core = self.spec.device == "cpu" and torch.get_num_threads() == 1
        samplers = [without_waiting(side.sample) if on_one_core else side.sample for side in sides]
        taken = interleave(samplers, *(race or (_DEVICE_RACE if subject.in_device_time else _WALL_RACE)))
        return {"samples": [a / b for a, b in zip(*taken, strict=True)], "number": 1}

    # What convtrack's plugin asks of a case.

    def skip_reason(self, case: str, backend: str) -> str | None:
        return spec.skip_reason if (spec := self._spec(case, backend)) else ""

    def uses(self, case: str, backend: str) -> str:
        on_gpu = catalog.on_gpu(self.group, case, backend)
        return "gpu" if on_gpu else "machine" if self.group == "all-cores" else "core"

    def shared_process(self, case: str, backend: str) -> str:
        """The name of the case's process.

        A CPU case has a process of its own. Starting CUDA takes seconds, so all GPU cases share one.
        """
        return "gpu" if self.uses(case, backend) == "gpu" else f"{self.group}/{case}/{backend}"

    def parallel_setup(self, case: str, backend: str) -> bool:
        """Whether setups may run side by side. Most only compile, but one that tunes needs the GPU to itself."""
        return backend not in (catalog.TUNED, catalog.FUSED)

    def stamp(self, case: str, backend: str) -> str:
        return spec.stamp if (spec := self._spec(case, backend)) else ""

    def throttling(self, case: str, backend: str) -> str:
        return throttling.of_gpu() if self.spec.device == "cuda" else ""

    def device_code(self, case: str, backend: str) -> str | None:
        if self.spec.device == "cpu" or self.spec.group == "overhead":  # their time is the host's
            return None
        return device_code.of_call(self.library, self.spec, lambda: self.ours.call(*self.subject.inputs))

    def explain_call(self, case: str, backend: str) -> dict[str, Any]:
        return inspection.explain(self.library, self.spec, lambda: self.ours.call(*self.subject.inputs))
