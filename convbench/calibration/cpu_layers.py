"""The layers that a CPU is timed on: half from public models and half random, in all batches, dtypes and layouts."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from ..workloads.problem import CHANNELS_LAST, CONTIGUOUS, Problem
from . import layers
from .layers import Layer

RANDOM = "random"  # in place of a family

_USUAL_FLOPS = 6e8  # on one thread
_LARGE_SHARE, _LARGE_FACTOR = 0.15, 8
_MAX_BYTES = 2**26
_BATCHES = (1,) * 8 + (2, 2, 4, 4, 8, 16, 32, 64)
_CHANNELS = (1, 3, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 2048)
_SIZES = {
    1: (4, 16, 50, 100, 128, 256, 500, 1024, 3000, 8000, 16000),
    2: (1, 2, 4, 5, 7, 8, 10, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 128, 224),
    3: (2, 4, 7, 8, 14, 16, 28, 32, 56),
}
_KERNELS = {1: (1, 1, 2, 3, 3, 5, 7, 11, 31), 2: (1,) * 6 + (3,) * 6 + (2, 4, 5, 5, 7), 3: (1, 1, 2, 3, 3, 3)}
_PATCH_SHARE, _PATCH_SIDES = 0.08, (4, 8, 14, 16, 20, 28, 32)


def draw(seed: str, threads: int, dtypes: Sequence[str], *, held_out: bool) -> Iterator[Layer]:
    """Yields an endless stream of layers that are small enough to time on `threads` threads.

    Repeat a dtype to draw it more often. With `held_out`, the layers of public models come from the families that no
    fit sees.
    """
    generator = random.Random(f"{seed} {held_out}")
    families = _families(held_out)
    while True:
        family = RANDOM if generator.random() < 0.5 else generator.choice(list(families))
        most_flops = _USUAL_FLOPS * threads**0.75 * (_LARGE_FACTOR if generator.random() < _LARGE_SHARE else 1)
        for _ in range(20):
            p = _random_problem(generator) if family == RANDOM else generator.choice(families[family])
            p = replace(
                p,
                x=(generator.choice(_BATCHES), *p.x[1:]),
                dtype=generator.choice(dtypes),
                layout=CHANNELS_LAST if p.rank > 1 and generator.random() < 0.3 else CONTIGUOUS,
            )
            if p.flops <= most_flops and p.bytes <= _MAX_BYTES:
                yield Layer(family, p)
                break


@cache
def _families(held_out: bool) -> dict[str, list[Problem]]:
    """Returns the layers of each family. A layer that also occurs in a fitted family does not count as held out."""
    fitted = {layer.problem for layer in layers.read() if not layers.is_held_out(layer.family)}
    families = defaultdict(list)
    for layer in layers.read():
        if layers.is_held_out(layer.family) == held_out and not (held_out and layer.problem in fitted):
            families[layer.family].append(layer.problem)
    return families


def _random_patches(generator: random.Random) -> Problem:
    """Draws a patch embedding. Nearly every vision transformer has one, but the table of distinct layers has few."""
    channels, side = generator.choice((1, 3, 3, 3, 4, 16)), generator.choice(_PATCH_SIDES)
    size, filters = side * generator.choice((4, 7, 8, 14, 16, 24)), _near(generator, _CHANNELS[6:])
    x, w = (1, channels, size, size), (filters, channels, side, side)
    return Problem(x, w, (side, side), (0, 0), (1, 1), bias=generator.random() < 0.8)


def _random_problem(generator: random.Random) -> Problem:
    if generator.random() < _PATCH_SHARE:
        return _random_patches(generator)
    rank = generator.choices((1, 2, 3), (12, 81, 7))[0]
    channels, filters = (_near(generator, _CHANNELS) for _ in range(2))
    groups = generator.choices((1, channels, generator.choice((2, 4, 8, 32))), (84, 8, 8))[0]
    if groups == channels > 1:
        filters = channels
    channels, filters = (max(groups, count - count % groups) for count in (channels, filters))

    kernel = [generator.choice(_KERNELS[rank])] * rank
    if rank > 1 and generator.random() < 0.06:
        kernel[generator.randrange(rank)] = 1
    stride = generator.choices((1, 2, max(kernel)), (66, 29, 5))[0]
    dilation = generator.choice((2, 4)) if max(kernel) > 1 and generator.random() < 0.08 else 1
    is_padded = generator.random() < 0.8
    padding = tuple(dilation * (k - 1) // 2 if is_padded else 0 for k in kernel)
    sizes = [_near(generator, _SIZES[rank])] * rank
    if generator.random() < 0.15:
        sizes[0] = _near(generator, _SIZES[rank])
    sizes = [max(size, dilation * (k - 1) + 1 - 2 * pad) for size, k, pad in zip(sizes, kernel, padding, strict=True)]

    transposed = generator.random() < 0.08
    w = (channels, filters // groups) if transposed else (filters, channels // groups)
    options = (stride,) * rank, padding, (dilation,) * rank, groups
    return Problem((1, channels, *sizes), (*w, *kernel), *options, bias=generator.random() < 0.5, transposed=transposed)


def _near(generator: random.Random, usual: Sequence[int]) -> int:
    """One of the usual numbers, or now and then an odd one near it."""
    number = generator.choice(usual)
    return round(number * generator.uniform(0.75, 1.3)) if generator.random() < 0.15 else number
