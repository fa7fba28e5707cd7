"""Will another torch make this model slower, and which of its layers are to blame?"""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from convtrack import locks
from convtrack.errors import TrackError
from convtrack.measure import environments
from convtrack.measure.client import Build, NotMeasuredError
from convtrack.measure.comparison import Progress, Terms
from convtrack.measure.side import Side, Version
from convtrack.measure.suite import Case, Suite
from convtrack.series import TIME, Series
from convtrack.store.comparisons import Report
from convtrack.verdict import Status, Verdict

from ..tracking.extension import EXTENSION
from . import interpreters, upgrades
from .interpreters import Interpreter
from .upgrades import PythonOptions

_PAIR_SECONDS = 1.5  # a pair of processes takes seconds to build a model, and so should time it for as long


@dataclass(frozen=True)
class Layer:
    """One convolution of the model.

    `share` is its part of the model's time with the old torch. `effect` is what its change adds to the model's time,
    also as a share.
    """

    name: str
    count: int
    verdict: Verdict
    share: float | None
    effect: float | None


@dataclass(frozen=True)
class ModelReport:
    report: Report  # the model's verdict, and then the layers'
    seconds: float | None  # of a step with the old torch
    layers: list[Layer]  # the largest effect first
    scripts: dict[str, str]  # paths, by series

    @property
    def model(self) -> Verdict:
        return self.report.verdicts[0]

    def as_json(self) -> dict[str, Any]:
        layers = [
            {"series": one.verdict.series.name, "count": one.count, "share": one.share, "effect": one.effect}
            for one in self.layers
        ]
        return self.report.as_json() | {"model_seconds": self.seconds, "layers": layers, "scripts": self.scripts}


def prepared(side: Interpreter, o: PythonOptions, device: str) -> tuple[Build, Case]:
    """An interpreter's build of the model's benchmark, and its one case."""
    from ..models.user_model import Request  # which imports torch

    threads = o.threads or EXTENSION.threads()
    request = Request(o.model or "", os.getcwd(), device, threads, o.backward)
    build = side.build(interpreters.MODELS, threads, request.as_environ())
    with locks.scratch() as folder:
        try:
            [case] = (case for case in Suite(build, EXTENSION, folder).cases if not case.params)
        except NotMeasuredError as error:
            raise TrackError(f"{side} cannot run the benchmarks: {error.detail}") from None
    return build, replace(case, series=Series(f"model/{request.function}", {TIME: case.name}))


def terms_for(threshold: float, seconds: float, threads: int) -> Terms:
    return Terms(lambda series: threshold, seconds, explain=False, width=threads, pair_seconds=_PAIR_SECONDS)


def compare(
    sides: Sequence[Interpreter],
    pattern: str | None,
    threshold: float,
    seconds: float,
    progress: Progress,
    o: PythonOptions,
) -> ModelReport:
    """Compares a model under two interpreters, on the GPU if both have one.

    The whole model is sampled for up to `seconds`, and then its layers are for as long again.
    """
    versions = [side.versions() for side in sides]
    device, threads = "cuda" if upgrades.on_gpu(versions) else "cpu", o.threads or EXTENSION.threads()
    (old, case), (new, _) = (prepared(side, o, device) for side in sides)
    with locks.scratch() as folder:
        with contextlib.closing(Side(Version(old, folder))) as side:
            side.open(case, 1)
            if (cases := side.facts()) is None:
                assert side.error
                raise TrackError(f"with {sides[0]}, {interpreters.why_not(side.error)}")
        [model], times = environments.compare([old, new], [case], terms_for(threshold, seconds, threads), progress)
        if model.status is Status.NOT_MEASURED:
            raise TrackError(f"with {sides[1]}, {model.detail}")
        found = upgrades.Layers(upgrades.report_on(versions, threshold, []), {}, {}, {})
        if cases and not model.status.broken:
            (path := folder / "layers.json").write_text(json.dumps(cases))
            options = replace(o, scripts=o.scripts or "slower-layers")
            found = upgrades.compare(sides, pattern, threshold, seconds, progress, options, path, device)
    total, layers = times.get(case.series), []
    for verdict in found.report.verdicts:
        layer, time = found.workloads[verdict.series.name], found.seconds.get(verdict.series)
        share = layer.count * time / total if time and total else None
        effect = share * (verdict.ratio - 1) if share and verdict.ratio else None
        layers.append(Layer(layer.name, layer.count, verdict, share, effect))
    layers.sort(key=lambda layer: (not layer.verdict.status.broken, -abs(layer.effect or 0)))
    return ModelReport(replace(found.report, verdicts=[model, *found.report.verdicts]), total, layers, found.scripts)
