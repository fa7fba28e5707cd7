"""The calls that a GPU is timed on: layers of public models, in all passes, at random batch sizes."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from convkit.backends.access import Access, Border
from convkit.backends.call import FusedCall
from convkit.backends.triton.task import Task
from convkit.problem import CHANNELS_LAST, CONTIGUOUS, Problem, seen_layout
from convkit.steps import PLAIN, Chain
from convkit.steps.activations import Relu, Silu
from convkit.steps.normalization import Moments, Normalize, NormGradient, NormSums
from convkit.steps.residual import Residual

from . import layers

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = "forward", "input gradient", "weight gradient"
_BATCHES = (1, 1, 2), (4, 8, 16, 32), (32, 64, 128, 128)
_MAX_BYTES, _MAX_FLOPS = 6e8, 3e11
_VARIED_SHARE = 0.5
_DILATED_SHARE, _STRIP_SHARE = 0.12, 0.25  # of the varied layers


class Fusion(NamedTuple):
    epilogue: Chain = PLAIN
    prologue: Chain = PLAIN
    access: Access = Access(keeps=False)


# The fusions that the compiler backend asks for most often. Stored timings use these names, so never change what a name
# means.
FUSIONS = {
    "": Fusion(),
    "residual": Fusion(Chain((Residual(), Relu()))),
    "statistics": Fusion(Chain(statistics=Moments())),
    "batch norm before": Fusion(prologue=Chain((Normalize(), Relu()))),
    "group norm before": Fusion(prologue=Chain((Normalize(per_sample=True), Silu()))),
    "reflection": Fusion(access=Access(keeps=False, border=Border.REFLECT)),
    "training": Fusion(Chain(statistics=Moments()), Chain((Normalize(), Relu())), Access()),
    "norm gradients": Fusion(
        Chain(statistics=NormSums(activation=Relu())), Chain((NormGradient(activation=Relu()),)), Access()
    ),
}


@dataclass(frozen=True)
class Case:
    family: str  # of models
    problem: Problem
    direction: str = FORWARD
    fusion: str = ""

    def task(self, device: torch.device) -> Task:
        """Returns the call to time. fp32 is rounded to TF32, as it is by default in torch."""
        p, fusion = self.problem, FUSIONS[self.fusion]
        layouts = seen_layout(p.x, p.layout), seen_layout(p.w, p.layout)
        call = FusedCall(p, device, *layouts, tf32=p.dtype == "float32", access=fusion.access)
        if self.direction == INPUT_GRADIENT:
            return Task(call.for_input_gradient(), fusion.epilogue, fusion.prologue)
        if self.direction == WEIGHT_GRADIENT:
            return Task(call.for_weight_gradient(p.bias))
        return Task(call, fusion.epilogue, fusion.prologue)


def draw(seed: int, *, unseen: bool = False) -> Iterator[Case]:
    """Yields an endless stream of cases.

    Each layer comes at a small, a medium and a large batch size, which share their kernels. With `unseen`, the batch
    sizes are ones that a fit never sees. Some layers are varied, but none of a family on which a fit is judged.
    """
    r = random.Random(seed)
    kinds: dict[str, list[layers.Layer]] = {kind: [] for kind in _SHARES}
    for layer in layers.read():
        kinds[_kind(Problem(**vars(layer.problem)))].append(layer)
    while True:
        layer = r.choice(kinds[r.choices(list(_SHARES), list(_SHARES.values()))[0]])
        problem = Problem(**vars(layer.problem))
        if not layers.is_held_out(layer.family) and r.random() < _VARIED_SHARE:
            problem = _varied(r, problem)
        case = _case(r, layer.family, problem)
        for batches in _BATCHES:
            sizes = (
                replace(case.problem, x=(3 * batch if unseen else batch, *case.problem.x[1:])) for batch in batches
            )
            if fitting := [p for p in sizes if p.bytes <= _MAX_BYTES and p.flops <= _MAX_FLOPS]:
                yield replace(case, problem=r.choice(fitting))


# How often each kind of layer is drawn. Most layers in the table are 1×1, and would otherwise dominate.
_SHARES = {"pointwise": 22, "one pixel": 3, "dense": 24, "few channels": 7, "1D": 7, "3D": 7, "transposed": 4}
_SHARES |= {"depthwise": 9, "wide depthwise": 7, "1D depthwise": 1, "grouped": 4, "small groups": 5}


def _kind(p: Problem) -> str:
    if 1 < p.groups == p.x[1]:
        return "1D depthwise" if p.rank == 1 else "wide depthwise" if p.w[-1] >= 7 else "depthwise"
    if p.groups > 1:
        return "small groups" if p.x[1] <= 16 * p.groups else "grouped"
    if p.transposed:
        return "transposed"
    if p.rank != 2:
        return f"{p.rank}D"
    if p.x[1] <= 16:
        return "few channels"
    if max(p.w[2:]) > 1:
        return "dense"
    return "pointwise" if max(p.x[2:]) > 1 else "one pixel"


def _varied(r: random.Random, p: Problem) -> Problem:
    """Returns a similar layer. Public models have too few kinds of first, depthwise and grouped layer to fit on."""

    def near(count: int) -> int:
        return 8 * round(count * 2 ** r.uniform(-1, 1) / 8) if count > 16 else r.choice([1, 2, 3, 4, 6, 8, 12, 16])

    if p.transposed:
        return p
    groups, channels, filters = p.groups, p.w[1], p.w[0] // p.groups
    if groups > 1:
        groups = max(2, near(groups))
    if groups > 1 and channels == 1:
        p = _with_other_axes(r, p)
    else:
        channels, filters = near(channels), near(filters)
    p = replace(p, x=(1, groups * channels, *p.x[2:]), w=(groups * filters, channels, *p.w[2:]), groups=groups)
    if max(p.stride) == 1 and r.random() < _DILATED_SHARE:
        step = r.choice([2, 2, 3, 4, 6, 12])
        p = replace(p, dilation=(step,) * p.rank, padding=tuple(taps // 2 * step for taps in p.w[2:]))
    return p


def _with_other_axes(r: random.Random, p: Problem) -> Problem:
    """Returns the layer with another kernel, over a sequence, an image or a volume."""
    rank = r.choice([1, 1, 2, 2, 2, 3])
    size: tuple[int, ...]
    if rank == 1:
        size = (r.choice([1, 8]) * r.randint(50, 800),)
        kernel = [r.choice([3, 4, 5, 7, 9, 15, 17, 31, 31, 33, 51, 63])]
    elif rank == 2:
        size = p.x[2:] if p.rank == 2 else (28, 28)
        kernel = [r.choice([3, 5, 7, 9, 11, 13, 21, 31])] * 2
        if r.random() < _STRIP_SHARE:
            kernel[r.randrange(2)] = 1
    else:
        size = (r.choice([4, 8, 13, 16]), *[r.choice([7, 10, 14, 16, 28, 32])] * 2)
        kernel = [r.choice([3, 3, 5])] * 3
    x, w, padding = (*p.x[:2], *size), (*p.w[:2], *kernel), tuple(taps // 2 for taps in kernel)
    return replace(p, x=x, w=w, stride=(p.stride[-1],) * rank, padding=padding, dilation=(1,) * rank)


def _case(r: random.Random, family: str, p: Problem) -> Case:
    """Draws a dtype, layout, pass and fusion for the layer.

    A dense layer takes as long in fp16 as in bf16, so only bf16 is timed. cuDNN's grouped kernels differ between the
    two.
    """
    half = r.choice(["float16", "bfloat16"]) if p.groups > 1 else "bfloat16"
    dtype = "float32" if r.random() < 0.2 else half
    layout = CONTIGUOUS if r.random() < (0.6 if dtype == "float32" else 0.3) else CHANNELS_LAST
    [direction] = r.choices([FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT], [60, 16, 24])
    p = replace(p, dtype=dtype, layout=layout, bias=direction == FORWARD or p.bias)
    may_fuse = dtype != "float32" and layout == CHANNELS_LAST and p.groups == 1 and p.x[1] >= 16 and not p.transposed
    return Case(family, p, direction, r.choice(_fusions(p, direction)) if may_fuse and r.random() < 0.35 else "")


def _fusions(p: Problem, direction: str) -> list[str]:
    if direction == WEIGHT_GRADIENT or min(p.x[2:]) == 1:
        return [""]
    if direction == INPUT_GRADIENT:
        return ["norm gradients"]
    if max(p.w[2:]) == 1:
        return ["residual", "statistics", "batch norm before", "training"]
    may_reflect = max(p.stride) == 1 and 0 < max(p.padding) < min(p.x[2:])
    return ["statistics", "group norm before", "batch norm before", "reflection" if may_reflect else "residual"]
