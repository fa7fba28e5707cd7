"""`convkit calibrate`."""

import importlib
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any, Protocol, cast

import torch
import typer

from convkit.calibration import store
from convtrack.cli.output import Format, FormatOption, print_json, progress, say, table
from convtrack.errors import TrackError

from ..calibration import UNCALIBRATED
from .torch_setup import Setup

Figures = list[dict[str, Any]]  # the rows of a table, by their columns' titles


class Calibrator(Protocol):
    """The functions of a device's module in `convbench.calibration`."""

    def collect(self, device: torch.device, folder: Path, seconds: float, update: Callable[[int, int], None]) -> Path:
        """Times layers for about `seconds`, and adds them to this hardware's file in `folder`.

        It returns that file, whose name is the hardware's and two suffixes, the last of them .gz.
        """

    def fit(self, timings: Path) -> dict[str, Any]:
        """The content of the model's file. It needs no device."""

    def check(self, timings: Path) -> Figures:
        """How well a fit chooses for the stored layers of families that it did not see. It needs no device."""

    def verify(self, device: torch.device, seconds: float) -> Figures:
        """Times `auto` itself, with the model that is installed, on layers that `collect` never takes."""


class Step(StrEnum):
    COLLECT = "collect"
    FIT = "fit"
    CHECK = "check"
    VERIFY = "verify"


_STEP = (
    "Do one step alone. `collect` times layers, `fit` fits a model to the timings, `check` tries a fit on timings that "
    "it did not see, and `verify` times auto itself. Default: collect, fit and verify."
)
_VERIFYING_SHARE = 0.2  # of the time, when all steps run
_LEAST_GAIN = 0.99  # a model that does worse than this against the shipped ones is not kept


def calibrate(
    step: Annotated[Step | None, typer.Argument(metavar="STEP", help=_STEP, show_default=False)] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: the GPU if there is one.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=1, max=10**6, metavar="N", help="The seconds to time layers for.")
    ] = 240,
    timings: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where timings are kept. Default: in the cache folder.")
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where `fit` writes. Default: where auto looks for your model."),
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Fit the choices of auto to this CPU or GPU, by timing many layers. Keep the machine idle meanwhile."""
    if models and step is not Step.FIT:
        raise TrackError("--models goes with the step fit")
    if step in (Step.FIT, Step.CHECK) and device == "cuda":  # stored timings need no GPU
        where = torch.device("cuda")
    else:
        where = Setup(device).apply(tune=False)
    kind = "cpu" if where.type == "cpu" else "gpu"
    calibrator = cast(Calibrator, importlib.import_module(f"convbench.calibration.{kind}"))
    folder = (timings or store.users_folder() / "timings") / kind

    if step is Step.COLLECT:
        _collect(calibrator, where, folder, seconds)
    elif step is Step.FIT:
        for path in _stored(folder):
            _fit(calibrator, path, models or store.users_folder())
    elif step is Step.CHECK:
        _print(form, [{"hardware": _name(path)} | row for path in _stored(folder) for row in calibrator.check(path)])
    elif step is Step.VERIFY:
        _print(form, calibrator.verify(where, seconds))
    else:
        path = _collect(calibrator, where, folder, seconds * (1 - _VERIFYING_SHARE))
        model = _fit(calibrator, path, store.users_folder())
        say("Timing auto on layers that the fit did not see")
        _print(form, figures := calibrator.verify(where, seconds * _VERIFYING_SHARE))
        if (gain := _gain_over_shipped(figures)) < _LEAST_GAIN:
            store.remove(model)
            say(
                f"auto took {1 / gain - 1:.0%} longer with that model than without, so it was removed. "
                "The timings are kept: run this again on an idle machine, with more --seconds"
            )


def _gain_over_shipped(figures: Figures) -> float:
    """auto's speed-up from the new model, over all layers that were also timed with the shipped models' choice."""
    rows = [row for row in figures if UNCALIBRATED in row]
    ratios = [row[UNCALIBRATED] for row in rows for _ in range(row["layers"])]
    return geometric_mean(ratios or [1])


def _collect(calibrator: Calibrator, device: torch.device, folder: Path, seconds: float) -> Path:
    with progress("Collecting") as update:
        path = calibrator.collect(device, folder, seconds, update)
    say(f"The timings are in {path}")
    return path


def _fit(calibrator: Calibrator, timings: Path, folder: Path) -> Path:
    path = store.save(folder, _name(timings), calibrator.fit(timings))
    say(f"The model is in {path}")
    return path


def _stored(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.glob("*.gz"))):
        raise TrackError(f"{folder} has no timings: run `convkit calibrate collect` first")
    return paths


def _name(timings: Path) -> str:
    """The model's name, from a file such as cpu/amd-avx2.csv.gz."""
    return store.name_of(timings.parent.name, timings.name.rsplit(".", 2)[0])


def _print(form: Format, figures: Figures) -> None:
    if form is Format.JSON:
        print_json(figures)
        return
    titles = list(dict.fromkeys(title for row in figures for title in row))
    cells = [[row.get(title, "") for title in titles] for row in figures]
    print(table(form, titles, [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in cells]))
