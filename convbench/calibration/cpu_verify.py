"""Times `auto` as a user calls it, against torch and the other backend, on layers that no fit sees."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

import convkit
from convkit.backends import cpu_choice
from convkit.calibration.cpu import FORWARD, PASSES
from convkit.describe import call_of
from convtrack.errors import TrackError

from ..comparing.bench import library_problem
from ..timing.inputs import make_gradient, make_inputs
from ..timing.references import bind, with_backward
from .cpu_collect import layers_for, race, side_by_side
from .cpu_outcomes import Outcome, figures
from .layers import Layer

_TRAINING_SHARE = 4  # one layer in so many
_ROUNDS, _SECONDS, _LEAST_ROUNDS = 40, 0.03, 4
_SUSPECT, _LONGER = 1.03, 5  # if auto seems this much slower on a layer, it is timed again for this many times as long


def verify(device: torch.device, seconds: float) -> list[dict[str, Any]]:
    # with fewer threads, more processes run side by side
    shares = {threads: threads**0.5 for threads in (1, torch.get_num_threads())}
    outcomes: list[Outcome] = []
    for threads, share in shares.items():
        for batch in side_by_side(_outcomes, "verify", threads, seconds * share / sum(shares.values())):
            outcomes += batch
    if not outcomes:
        raise TrackError("no layer could be timed: give it more --seconds, on an idle machine")
    return figures(outcomes)


def _outcomes(seed: str, seconds: float) -> list[Outcome]:
    layers = enumerate(layers_for(seed, seconds, held_out=True), 1)
    return [_outcome(layer, is_training=number % _TRAINING_SHARE == 0) for number, layer in layers]


def _outcome(layer: Layer, is_training: bool) -> Outcome:
    p, passes = layer.problem, PASSES if is_training else (FORWARD,)
    inputs = make_inputs(p, "cpu")
    call = call_of(library_problem(p), *inputs)
    other = cpu_choice.other_backend(cpu_choice.torchs_backend(call.problem))
    convolutions = {"torch": bind(F, p), "auto": bind(convkit, p)}
    if all(cpu_choice.suits(other, call.problem, which) for which in passes):
        convolutions[other] = bind(convkit, p, backend=other)
    if is_training:
        gradient = make_gradient(p, "cpu")
        convolutions = {name: with_backward(convolution, gradient) for name, convolution in convolutions.items()}
    sides = {name: partial(convolution, *inputs) for name, convolution in convolutions.items()}

    torchs, share = _against_torch(sides, "auto", 1)
    if share > _SUSPECT:
        torchs, share = _against_torch(sides, "auto", _LONGER)
    seconds = {"torch": torchs, "auto": torchs * share}
    if other in sides:
        seconds[other] = torchs * _against_torch(sides, other, 1)[1]

    chosen = cpu_choice.choose(call, passes).backends
    uncalibrated = None
    if not is_training and (shipped := cpu_choice.choose(replace(call, deterministic=True)).backends) != chosen:
        uncalibrated = seconds.get(shipped.get(FORWARD, "torch"))
    # in training, auto may mix backends and so beat each
    best = min(time for name, time in seconds.items() if name != "auto" or is_training)
    about = layer.family, call.problem, torch.get_num_threads(), is_training
    return Outcome(*about, seconds["torch"], best, seconds["auto"], not chosen, uncalibrated)


def _against_torch(sides: Mapping[str, Callable[[], object]], name: str, longer: int) -> tuple[float, float]:
    """torch's seconds, and the median of the side's time over torch's in the same round."""
    pair = {"torch": sides["torch"], name: sides[name]}
    samples = race(pair, _ROUNDS * longer, _SECONDS * longer, _LEAST_ROUNDS + longer)
    return median(samples["torch"]), median(map(operator.truediv, samples[name], samples["torch"]))
