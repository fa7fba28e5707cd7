"""Times each pass over a layer on torch and on the backend that it does not pick, in processes side by side."""

import itertools
import math
import multiprocessing
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from convkit.backends import BACKENDS, aten, cpu_choice, mkldnn, torch_faults
from convkit.calibration.cpu import FORWARD, INPUT_GRADIENT, PASSES, hardware, processor
from convkit.describe import call_of
from convkit.dispatch.gradients import Gradients
from convkit.problem import CHANNELS_LAST, Problem
from convtrack.errors import InputWarning, TrackError
from convtrack.measure.interleave import interleave

from ..comparing.bench import library_problem
from ..timing.inputs import make_gradient, make_inputs
from ..timing.references import bind
from . import cpu_layers, cpu_timings
from .cpu_timings import Timing
from .layers import Layer

Result = TypeVar("Result")
Task = Callable[[str, float], list[Result]]  # takes a seed and the seconds that it may use

_START_SECONDS = 300
_GRACE_SECONDS = 20  # for the last layer of a task, which may take half a second a call
_TASK_SECONDS = 10  # how much an interruption loses
_MAX_PROCESSES = 16
_TRAINING_SHARE = 2  # one layer in so many has its gradients timed too
_SAMPLE_SECONDS, _PASS_SECONDS, _ROUNDS = 3e-4, 0.02, 9
_HOPELESS = 2.5  # a side that takes this many times torch's time gets only two calls


def collect(device: torch.device, folder: Path, seconds: float, update: Callable[[int, int], None]) -> Path:
    if reason := mkldnn.missing(device):
        raise TrackError(f"there is no backend to choose, since {reason}")
    path = folder / (hardware() + cpu_timings.SUFFIX)
    # goes into the seed, so that this run draws new layers
    earlier = len(cpu_timings.read(path)) if path.exists() else 0
    cpu_timings.add(path, [])
    cores, start = torch.get_num_threads(), time.monotonic()
    # with fewer threads, more processes run side by side
    shares = {threads: threads**0.25 for threads in (1, math.isqrt(cores), cores)}
    for threads, share in shares.items():
        stage_seconds = seconds * share / sum(shares.values())
        for timings in side_by_side(_time_layers, f"{processor()} {earlier}", threads, stage_seconds):
            cpu_timings.add(path, timings)
            update(round(min(seconds, time.monotonic() - start)), round(seconds))
    return path


def side_by_side(task: Task[Result], seed: str, threads: int, seconds: float) -> Iterator[list[Result]]:
    """Runs the task again and again with new seeds, in as many processes as there are cores for."""
    processes = min(_MAX_PROCESSES, torch.get_num_threads() // threads)
    if "forkserver" in multiprocessing.get_all_start_methods():  # so that torch is imported only once
        context: Any = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([task.__module__])
    else:
        context = multiprocessing.get_context("spawn")
    seeds = (f"{seed} {threads} {number}" for number in itertools.count())
    turns = math.ceil(seconds / _TASK_SECONDS)
    for _ in range(turns):
        results: list[Result] = []
        with context.Pool(processes, _start_worker, (threads,)) as pool:
            pool.apply_async(int).get(_START_SECONDS)
            jobs = [pool.apply_async(task, (next(seeds), seconds / turns)) for _ in range(processes)]
            deadline = time.monotonic() + seconds / turns + _GRACE_SECONDS
            for job in jobs:
                try:
                    results += job.get(max(0, deadline - time.monotonic()))
                except multiprocessing.TimeoutError:
                    warnings.warn(
                        "a process crashed or was stuck, and its timings are lost", InputWarning, stacklevel=1
                    )
        yield results


def _start_worker(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C its parent ends it
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def layers_for(seed: str, seconds: float, *, held_out: bool) -> Iterator[Layer]:
    """Layers to time until that many seconds have passed, but at least one."""
    deadline = time.monotonic() + seconds
    has_bf16 = mkldnn.takes(Problem((1, 1, 1), (1, 1, 1), (1,), (0,), (1,), dtype="bfloat16"), backward=True)
    dtypes = ["float32"] * 4
    if has_bf16:
        dtypes.append("bfloat16")
    for layer in cpu_layers.draw(seed, torch.get_num_threads(), dtypes, held_out=held_out):
        # torch may run a layer channels-last whose tensors are dense in both layouts.
        if not torch_faults.faults_of(replace(library_problem(layer.problem), layout=CHANNELS_LAST), backward=True):
            yield layer
            if time.monotonic() >= deadline:
                return


def _time_layers(seed: str, seconds: float) -> list[Timing]:
    timings = []
    for index, layer in enumerate(layers_for(seed, seconds, held_out=False)):
        try:
            timings.append(_time_layer(layer, backward=index % _TRAINING_SHARE == 0))
        except RuntimeError as error:
            warnings.warn(f"{layer.problem} is not timed: {error}", InputWarning, stacklevel=1)
    return [timing for timing in timings if timing.seconds]


def _time_layer(layer: Layer, backward: bool) -> Timing:
    x, w, bias = make_inputs(layer.problem, "cpu")
    call = call_of(library_problem(layer.problem), x, w, bias)
    p, torchs = call.problem, cpu_choice.torchs_backend(call.problem)
    dy = make_gradient(layer.problem, "cpu") if backward else x
    seconds = {}
    for which in PASSES if backward else [FORWARD]:
        other = (
            cpu_choice.other_backend(torchs) if cpu_choice.suits(cpu_choice.other_backend(torchs), p, which) else None
        )
        sides: dict[str, Callable[[], object]]
        if which == FORWARD:
            sides = {"torch": partial(bind(F, layer.problem), x, w, bias)}
            sides |= {other: partial(BACKENDS[other].prepare(call), x, w, bias)} if other else {}
        else:
            wanted = (True, False, False) if which == INPUT_GRADIENT else (False, True, p.bias)
            sides = {"torch": partial(aten.torchs_gradients, p, dy, x, w, wanted)}
            sides |= {other: partial(Gradients(other, call), dy, x, w, wanted)} if other else {}
        if other or backward:
            seconds[which] = {name: median(times) for name, times in race(sides, _ROUNDS, _PASS_SECONDS).items()}
    about = processor(), str(torch.__version__).partition("+")[0], torch.get_num_threads(), layer.family
    return Timing(*about, p, torchs, seconds)


def race(
    sides: Mapping[str, Callable[[], object]], rounds: int, seconds: float, least: int = 3
) -> dict[str, list[float]]:
    """Interleaved samples of each side's seconds a call. A side that is far slower than "torch" gets only one."""
    for run in sides.values():
        run()  # oneDNN generates its kernel
    samples = {name: [_sample(run, 1)] for name, run in sides.items()}
    if len(sides) == 1 or max(first for [first] in samples.values()) > _HOPELESS * samples["torch"][0]:
        # An early call may touch new memory, which takes several times as long.
        samples = {name: [min(*samples[name], _sample(run, 1))] for name, run in sides.items()}
    close = [name for name in sides if name == "auto" or samples[name][0] < _HOPELESS * samples["torch"][0]]
    if len(close) > 1:
        calls = math.ceil(_SAMPLE_SECONDS / samples["torch"][0])
        samplers = [partial(_sample, sides[name], calls) for name in close]
        samples |= zip(close, interleave(samplers, rounds, seconds, least), strict=True)
    return samples


def _sample(run: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls
