"""Backends on devices, and problems to try them on."""

import random
import warnings
from dataclasses import asdict, replace

import pytest
import torch
import torch.nn.functional as F

import convkit
from convbench import workloads
from convbench.timing import accuracy
from convkit.problem import Problem

PLACES = [
    pytest.param((backend, device), id=f"{backend}-{device}", marks=[pytest.mark.gpu] * (device == "cuda"))
    for device, backends in {
        "cpu": ["auto", "mkldnn", "thnn", "triton"],
        "cuda": ["auto", "cudnn", "triton"],
    }.items()
    for backend in backends
]


class Place:
    """A backend on a device."""

    def __init__(self, backend, device):
        self.backend, self.device = backend, device
        self.dtype = torch.float16 if device == "cuda" else torch.float32

    @property
    def interpreted(self):
        return (self.backend, self.device) == ("triton", "cpu")

    def thin_out(self, seed, every):
        """The interpreter takes seconds for a call, so it gets only some of the seeds."""
        if self.interpreted and seed % every:
            pytest.skip("left to a GPU")

    def ulps(self, problem):
        """Against `torch.nn.functional`, which may have picked the other CPU backend."""
        other = self.device == "cpu" and self.backend != "triton" and problem.dtype == "float32"
        return 64 if other else accuracy.ULPS

    def randn(self, *shape):
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def conv(self, x, w, *args, kind="conv", **options):
        return getattr(convkit, f"{kind}{w.dim() - 2}d")(x, w, *args, backend=self.backend, **options)

    def assert_as_torch(self, x, w, *args, kind="conv", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's note on uneven "same" padding
            y = self.conv(x, w, *args, kind=kind, **options)
            expected = getattr(F, f"{kind}{w.dim() - 2}d")(x, w, *args, **options)
        scale = expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(y, expected, rtol=0, atol=16 * torch.finfo(y.dtype).eps * scale)
        assert_same_layout(y, expected)


def parse_problem(fields):
    """The library's own description of a case, given as in a workload file."""
    return Problem(**asdict(workloads.parse_problem(fields)))


def assert_same_layout(y, expected):
    """The stride of a dimension of size 1 means nothing."""
    for size, ours, torchs in zip(y.shape, y.stride(), expected.stride(), strict=True):
        assert size == 1 or ours == torchs or not y.numel(), (y.stride(), expected.stride())


def random_problem(seed, large):
    r = random.Random(seed)
    rank = r.choice([1, 2, 2, 3])
    groups, c, k = r.choice(
        [
            (1, r.choice([1, 3, 5, 8]), r.choice([1, 7, 32])),
            (1, r.choice([16, 24, 33, 64, 160]), r.choice([3, 16, 40, 96])),
            (1, r.choice([32, 64, 128]), r.choice([64, 72, 160])),
            (r.choice([2, 3]), r.choice([3, 16, 32]), r.choice([5, 16, 24])),
            (r.choice([8, 16]), r.choice([2, 4, 8]), r.choice([2, 4, 8])),
            (r.choice([5, 24]), 1, r.choice([1, 1, 2])),
        ]
    )
    pointwise = r.random() < 0.2
    kernel = [1 if pointwise else r.randint(1, (7, 4, 3)[rank - 1]) for _ in range(rank)]
    stride, dilation = ([r.choice([1, 1, 1, 2, 3]) for _ in kernel] for _ in range(2))
    padding = [0 if pointwise else r.randint(0, 2) for _ in kernel]
    extent = (3000, 70, 16)[rank - 1] if large else (40, 8, 3)[rank - 1]
    size = [d * (n - 1) + r.randint(1, extent) for n, d in zip(kernel, dilation, strict=True)]
    return Problem(
        (r.randint(1, 5 if large else 2), groups * c, *size),
        (groups * k, c, *kernel),
        *map(tuple, (stride, padding, dilation)),
        groups,
        r.choice(["float32", "float16", "bfloat16"]),
        r.random() < 0.6,
        r.choice(["contiguous", "channels_last"]),
    )


def random_transposed_problem(seed, large):
    """The adjoint of a random problem, with any output padding that torch allows."""
    problem = random_problem(seed, large)
    r = random.Random(seed)
    extra = tuple(r.randrange(max(pair)) for pair in zip(problem.stride, problem.dilation, strict=True))
    adjoint = replace(problem.adjoint, bias=problem.bias)
    return adjoint if seed % 3 else replace(adjoint, output_padding=tuple(map(max, extra, adjoint.extra)))
