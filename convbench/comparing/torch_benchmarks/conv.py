"""The cases of CONVKIT_WORKLOADS, or else of one suite for each device, on `torch.nn.functional`."""

import os
from functools import cache
from typing import Any

from convbench import workloads
from convbench.timing import accuracy
from convbench.timing.benchmark import ConvBenchmark, once_per_case
from convbench.timing.harness import Subject
from convbench.workloads import catalog
from convbench.workloads.catalog import Spec


class _Torch(ConvBenchmark):
    @classmethod
    @cache
    def specs(cls) -> dict[str, Spec]:
        cases = workloads.load(os.environ.get("CONVKIT_WORKLOADS") or catalog.USUAL_SUITES[cls.group])
        specs = (Spec(cls.group, case.name, catalog.TORCH, case.problem, case.tags) for case in cases)
        return {spec.name: spec for spec in specs}

    @once_per_case
    def setup(self, case: str, backend: str) -> None:
        spec = self.start(case, backend)
        subject = Subject(spec.problem, spec.device, backward=bool(os.environ.get("CONVKIT_BACKWARD")))
        self.conv = subject.reference

        def check(found: Any) -> None:
            exact = self.conv(*accuracy.in_float64(subject.inputs))
            for pair in zip(found, exact, strict=True) if isinstance(found, tuple) else [(found, exact)]:
                accuracy.require_close(*pair)

        self.timer = self.verified(subject, self.conv, check).clock

    def time_conv(self, case: str, backend: str) -> None:
        for inputs in self.timer.batch:
            self.conv(*inputs)


class Cpu(_Torch):
    group = "cpu"


class Gpu(_Torch):
    group = "gpu"
