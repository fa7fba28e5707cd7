"""Untuned `auto` against tuned torch on a GPU, pass by pass, on depthwise and grouped layers."""

from collections.abc import Iterator
from statistics import geometric_mean, median

import torch
import typer
from torch import Tensor

import convkit
from convbench import workloads
from convbench.comparing.speedups import tuning
from convbench.timing import accuracy
from convbench.timing.harness import Subject, race
from convbench.timing.inputs import Inputs
from convbench.timing.references import Convolution, bind
from convbench.workloads import Workload
from convbench.workloads.problem import CHANNELS_LAST, Problem

# The channels, the side of the image, the kernel and the stride; and the channels in a group, if more than one.
MODELS: dict[str, list[tuple[int, ...]]] = {
    "convnext-t": [(96, 56, 7, 1), (192, 28, 7, 1), (384, 14, 7, 1), (768, 7, 7, 1)],
    "efficientnet-b0": [
        *[(32, 112, 3, 1), (96, 112, 3, 2), (144, 56, 3, 1), (144, 56, 5, 2), (240, 28, 5, 1), (240, 28, 3, 2)],
        *[(480, 14, 3, 1), (480, 14, 5, 1), (672, 14, 5, 1), (672, 14, 5, 2), (1152, 7, 5, 1), (1152, 7, 3, 1)],
    ],
    "resnext-50": [
        *[(128, 56, 3, 1, 4), (256, 56, 3, 2, 8), (256, 28, 3, 1, 8), (512, 28, 3, 2, 16)],
        *[(512, 14, 3, 1, 16), (1024, 14, 3, 2, 32), (1024, 7, 3, 1, 32)],
    ],
    "mobilenet-v3": [  # those that EfficientNet lacks
        *[(16, 112, 3, 1), (64, 112, 3, 2), (72, 56, 3, 1), (72, 56, 5, 2), (120, 28, 5, 1), (200, 14, 3, 1)],
        *[(184, 14, 3, 1), (672, 14, 3, 1), (960, 7, 5, 1)],
    ],
}
_GRADIENTS = {"input": (True, False), "weight": (False, True), "backward": (True, True)}


def layers(name: str) -> list[Workload]:
    """A model's as it is trained, at batch 128 in channels-last bf16; or else the grouped layers of a suite."""
    if name not in MODELS:
        return [case for case in workloads.load(name) if case.problem.groups > 1]
    return [_layer(*sizes) for sizes in MODELS[name]]


def _layer(channels: int, side: int, kernel: int, stride: int, group: int = 1) -> Workload:
    shapes = (128, channels, side, side), (channels, group, kernel, kernel)
    steps = (stride, stride), (kernel // 2, kernel // 2), (1, 1)
    problem = Problem(*shapes, *steps, channels // group, "bfloat16", layout=CHANNELS_LAST)
    return Workload(f"{channels}@{side}-k{kernel}-s{stride}", problem)


def _passes(subject: Subject) -> Iterator[tuple[str, Convolution, Convolution, Inputs]]:
    """Each pass's name, torch's call and ours, and the arguments that they rotate through."""
    p, (x, w, _), dy = subject.problem, subject.inputs, subject.gradient
    assert dy is not None
    options = (p.stride, p.padding, p.dilation, p.transposed, p.extra, p.groups)
    yield "forward", bind(torch.nn.functional, p), bind(convkit, p), subject.inputs
    for name, wanted in _GRADIENTS.items():

        def torchs(x: Tensor, dy: Tensor, _: object, wanted: tuple[bool, ...] = wanted) -> Tensor:
            return torch.ops.aten.convolution_backward(dy, x, w, None, *options, (*wanted, False))[wanted[1]]

        def ours(x: Tensor, dy: Tensor, _: object, wanted: tuple[bool, ...] = wanted) -> Tensor:
            return torch.ops.convkit.convolution_backward(dy, x, w, *options, "auto", (*wanted, False))[-1]

        yield name, torchs, ours, Inputs(x, dy, None)


@torch.no_grad()
def measure(problem: Problem, device: str = "cuda") -> dict[str, tuple[float, float]]:
    """The seconds of torch and of `auto` for each pass."""
    subject, times = Subject(problem, device, backward=True), {}
    for name, torchs, ours, inputs in _passes(subject):
        with tuning(True):
            sides = {"torch": subject.prepare(torchs, None, inputs)}
            expected = torchs(*inputs)
        with tuning(False):
            accuracy.require_close(ours(*inputs), expected=expected)
            sides["auto"] = subject.prepare(ours, None, inputs)
        samples = race(sides, rounds=5, seconds=0.3, least=1)
        times[name] = median(samples["torch"]), median(samples["auto"])
    return times


def main(names: list[str]) -> None:
    """For suites or for models, prints each pass's microseconds in torch and in `auto`, and then the speed-ups."""
    for name in names:
        ratios: dict[str, list[float]] = {}
        for case in layers(name):
            times = measure(case.problem)
            print(case.name, *(f"{kind} {a * 1e6:.1f} {b * 1e6:.1f}" for kind, (a, b) in times.items()), sep="; ")
            for kind, (torchs, ours) in times.items():
                ratios.setdefault(kind, []).append(torchs / ours)
        print(name, *(f"{kind} {geometric_mean(r):.2f}×, worst {min(r):.2f}×" for kind, r in ratios.items()), sep="; ")


if __name__ == "__main__":
    typer.run(main)
