"""Convolutions in words."""

from collections.abc import Sequence

from .problem import Problem


def sizes(values: Sequence[int]) -> str:
    return "×".join(map(str, values))


def per_axis(values: Sequence[int]) -> str:
    return sizes(values[:1] if len(set(values)) == 1 else values)


def in_short(p: Problem) -> str:
    """A problem's filters and channels."""
    kind = "depthwise " if 1 < p.groups == p.x[1] else ""
    kernel = f"{p.w[2]}-tap" if p.rank == 1 else sizes(p.w[2:])
    if p.transposed:
        kind = f"transposed {kind}"
    return f"{kind}{kernel} filters from {p.x[1]} to {p.y[1]} channels"


def in_words(p: Problem) -> str:
    """A problem in plain words."""
    parts = [in_short(p), f"input {sizes(p.x[2:])}", f"batch {p.x[0]}"]
    options = [("stride", p.stride, 1), ("padding", p.padding, 0), ("dilation", p.dilation, 1)]
    for name, values, default in [*options, ("output padding", p.extra, 0)]:
        if set(values) != {default}:
            parts.append(f"{name} {per_axis(values)}")
    parts += [f"{p.groups} groups"] if p.groups not in (1, p.x[1]) else []
    return ", ".join([*parts, p.dtype, p.layout.replace("_", "-"), "with bias" if p.bias else "no bias"])
