"""The CPU's model: how long a backend takes for one pass over a layer, relative to torch's own choice."""

import contextlib
import functools
import platform
import re
from dataclasses import dataclass
from math import exp, prod
from pathlib import Path
from typing import Any

import torch

from ..problem import CHANNELS_LAST, ITEM_BYTES, Problem
from .trees import Forest

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = PASSES = ("forward", "input gradient", "weight gradient")

_ELEMENTS_OF_A_CALL = 100_000  # roughly what could be copied in the time that any call of MKLDNN takes
_MAPPED_BYTES = 2**25  # glibc maps a buffer of this size anew for each call, and each of its pages then faults


@functools.cache
def processor() -> str:
    """The processor's name, with its family and model: hypervisors give one name to several generations."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        if found := re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)", first, re.MULTILINE):
            return "-".join(reversed(found))
    return platform.processor() or platform.machine()


def hardware() -> str:
    """The kind of CPU, such as "amd-avx2". oneDNN picks kernels by the instruction set, and MKL by the maker too."""
    maker = re.search("intel|amd", processor().lower())
    kind = f"{maker[0] if maker else platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return re.sub(r"\W+", "-", kind.lower())


def features(p: Problem, threads: int) -> dict[str, float]:
    """Returns the features that the trees split on. A transposed layer is described by its adjoint, a plain layer."""
    wide, narrow = (p.y, p.x) if p.transposed else (p.x, p.y)
    batch, channels, filters, is_channels_last = p.x[0], p.w[1], p.w[0] // p.groups, p.layout == CHANNELS_LAST
    taps, pixels, flops = prod(p.w[2:]), prod(narrow[2:]), p.flops
    inputs, weights, results = prod(wide), prod(p.w), prod(narrow)
    is_one_gemm = taps == max(p.stride) == 1 and not max(p.padding)  # THNN then unfolds nothing
    unfolded = 0 if is_one_gemm else batch * pixels * wide[1] * taps
    moved_by_thnn = unfolded + weights * (batch - 1)
    reordered_by_mkldnn = [weights] if is_channels_last else [weights, inputs, results]
    buffers = [count * ITEM_BYTES[p.dtype] for count in reordered_by_mkldnn]
    mapped_by_mkldnn = sum(size for size in buffers if size >= _MAPPED_BYTES)
    return {
        # The call
        "threads": threads,
        "rank": p.rank,
        "transposed": p.transposed,
        "channels last": is_channels_last,
        "item bytes": ITEM_BYTES[p.dtype],
        "bias": p.bias,
        "batch": batch,
        "groups": p.groups,
        "depthwise": channels == 1 and p.groups > 1,
        "channels": channels,
        "channels of all groups": wide[1],
        "filters": filters,
        "taps": taps,
        "kernel width": p.w[-1],
        "stride": max(p.stride),
        "padding": max(p.padding),
        "dilation": max(p.dilation),
        "input width": wide[-1],
        "result width": narrow[-1],
        "kernel per image": taps / prod(wide[2:]),
        "padding per width": max(p.padding) / wide[-1],
        # Its GEMMs
        "gemms": batch * p.groups,
        "batch per thread": batch / threads,
        "pixels": pixels,
        "pixels of the batch": batch * pixels,
        "reduction": channels * taps,
        "filters per channel": filters / channels,
        "channels in blocks of 8": _used_share(channels, 8),
        "channels in blocks of 16": _used_share(channels, 16),
        "filters in blocks of 8": _used_share(filters, 8),
        "filters in blocks of 16": _used_share(filters, 16),
        "pixels in blocks of 16": _used_share(pixels, 16),
        "flops": flops,
        "flops per thread": flops / threads,
        "flops per gemm": flops / (batch * p.groups),
        # Its memory
        "bytes": p.bytes,
        "input": inputs,
        "weight": weights,
        "weight of a group": weights / p.groups,
        "result": results,
        "unfolded": unfolded,
        "unfolded of a sample": unfolded / batch,
        "largest buffer": max(inputs, results, unfolded),
        "flops per byte": flops / p.bytes,
        "input per flop": inputs / flops,
        "weight per flop": weights / flops,
        "result per flop": results / flops,
        "activations per flop": (inputs + results) / flops,
        "unfolded per flop": unfolded / flops,
        "input per result": inputs / results,
        "weight per activation": weights / (inputs + results),
        "unfolded per input": unfolded / inputs,
        "unfolded per element": unfolded / (inputs + weights + results),
        "thnn's copies per mkldnn's": (moved_by_thnn + 1) / (sum(reordered_by_mkldnn) + _ELEMENTS_OF_A_CALL),
        # In powers of two, since the fit tells rare values apart only where a feature has few values.
        "mkldnn's mapped bytes per kiloflop": (1000 * mapped_by_mkldnn // flops).bit_length(),
    }


def _used_share(count: int, block: int) -> float:
    """Returns the share of vector lanes that `count` items fill, in vectors of `block` lanes."""
    return count / (count + -count % block)


def nominal_seconds(p: Problem, threads: int) -> float:
    """Returns a rough time for a pass. The trees predict the factor by which it is off."""
    return 2e-5 + (p.flops / 5e10 + p.bytes / 1e10) / threads


def forest_name(which: str, side: str) -> str:
    return f"{which}, {side}"


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts the time of each pass, with one forest for torch and one for each backend.

    torch's forest predicts the logarithm of its time over `nominal_seconds`. A backend's predicts the logarithm of its
    time over torch's. A backend that was timed too seldom has no forest.
    """

    processors: list[str]  # on which it was timed
    threads: int  # the most on which it was timed
    dtypes: list[str]
    forests: dict[str, Forest]

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Model":
        known = features(Problem((1, 1, 1), (1, 1, 1), (1,), (0,), (1,)), 1)
        names = [forest_name(which, side) for which in PASSES for side in ("torch", "mkldnn", "thnn")]
        forests = {name: Forest.parse(content[name], known) for name in names if name in content}
        if (threads := int(content["threads"])) < 1:
            raise ValueError("it was timed on no threads")
        return cls(list(content["processors"]), threads, list(content["dtypes"]), forests)

    @functools.lru_cache(maxsize=8)  # noqa: B019 (a new call is asked about twice, and models last anyway)
    def expect(self, p: Problem, threads: int, which: str, backend: str) -> tuple[float, float] | None:
        """Returns torch's expected seconds for the pass, and the backend's time as a share of that, or None."""
        torchs, ours = (self.forests.get(forest_name(which, side)) for side in ("torch", backend))
        if not torchs or not ours or p.dtype not in self.dtypes:
            return None
        threads = min(threads, self.threads)
        asked = features(p, threads)
        logarithms = [min(forest.predict(asked), 20) for forest in (torchs, ours)]
        return nominal_seconds(p, threads) * exp(logarithms[0]), exp(logarithms[1])
