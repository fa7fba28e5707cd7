"""Tables with a column for each size, in the letters of cuDNN and DeepBench: N, C, D, H, W, K, T, R and S."""

import re
from collections.abc import Collection
from typing import Any

from .cases import field_name, is_true, whole_number

_AXES = {"d": "depth", "h": "height", "w": "width"}
_SPELLINGS = {
    "n": "mb batch batch_size batchsize",
    "c": "ic cin c_in channels in_channels input_channels",
    "k": "oc cout c_out filters number_of_filters out_channels output_channels",
    "kernel": "kernel_size filter_size",
    "kernel_d": "t",
    "kernel_h": "r y",
    "kernel_w": "s x",
    "stride_h": "u vertical_stride",
    "stride_w": "v horizontal_stride",
    "padding": "pad",
    "groups": "g group",
    "dtype": "precision",
    "origin": "source",
}
_MEANINGS = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())} | {
    word: meaning.format(a=axis)
    for axis, long in _AXES.items()
    for meaning, words in {
        "{a}": "{a} {long} i{a} in_{a} input_{a} input_{long}",
        "kernel_{a}": "kernel_{a} k{a} f_{a} fil_{a} filter_{a} filter_{long} kernel_{long}",
        "stride_{a}": "stride_{a} s{a} {a}stride",
        "padding_{a}": "padding_{a} p{a} pad_{a}",
        "dilation_{a}": "dilation_{a} dil_{a}",
        "stride": "stride",
        "dilation": "dilation",
    }.items()
    for word in words.format(a=axis, long=long).split()
}
_PER_AXIS = ("kernel", "stride", "padding", "dilation")


def meaning(title: str) -> str:
    """What a column holds. Words in brackets overrule a letter, as in "R (filter width)"."""
    letter, _, explained = title.partition("(")
    words = (field_name(explained.strip(" )")), field_name(letter))
    return next((_MEANINGS[word] for word in words if word in _MEANINGS), field_name(title))


def is_header(titles: Collection[str]) -> bool:
    """Whether the titles are those of a table with a column for each size.

    A column x normally holds the input's whole shape. With a column y beside it, the two are a filter's sizes.
    """
    names = set(map(field_name, titles))
    return not ({"x", "w"} <= names and "y" not in names) and {"c", "k", "w"} <= set(map(meaning, titles))


def check_header(titles: Collection[str]) -> None:
    """Refuses letters that mean different things in different tools."""
    letters, names = set(map(field_name, titles)), set(map(meaning, titles))
    if twofold := letters & {"p", "q"}:
        cause = "is the output's size for cuDNN, and the padding for MIOpen"
        raise ValueError(f"{min(twofold).upper()} {cause}: name it pad_h or pad_w, or remove it")
    if "s" in letters and "kernel_h" not in names and ("h" in names or "r" not in letters):
        raise ValueError("without an R, S may be the stride or the filter's width: name it stride or filter_w")
    if "d" in letters and "kernel_d" not in names:
        raise ValueError("without a T, D may be the dilation or the input's depth: name it dilation or depth")
    for axis in _AXES:
        if axis in names and not {"kernel", f"kernel_{axis}"} & names:
            cause = "K is the number of filters, and their size is missing"
            raise ValueError(f"{cause}: add R and S, or filter_{axis}, or kernel for all axes")
        for name in (f"{each}_{axis}" for each in _PER_AXIS if f"{each}_{axis}" in names):
            if axis not in names:
                raise ValueError(f"there is a column for {name}, and none for the input's {_AXES[axis]}")
            if name[:-2] in names:
                raise ValueError(f"there are columns for both {name[:-2]} and {name}")
    if "n" not in names:
        raise ValueError("the batch size is missing: add a column N")


def as_case(row: dict[str, Any]) -> dict[str, Any]:
    """Turns a row, keyed by the meanings of its columns, into the usual fields of a case."""
    axes = [axis for axis in _AXES if axis in row or f"kernel_{axis}" in row] or ["w"]

    def size(name: str, default: int | None = None) -> int:
        if name not in row and default is None:
            raise ValueError(f"{name.upper() if len(name) == 1 else name} is empty")
        return whole_number(name.upper() if len(name) == 1 else name, row.pop(name, default))

    batch, channels, filters, groups = size("n"), size("c"), size("k"), size("groups", 1)
    if groups < 1 or channels % groups or filters % groups:
        raise ValueError(f"C {channels} and K {filters} must both divide into {groups} groups")
    x = (batch, channels, *map(size, axes))
    for name, default in zip(_PER_AXIS, (None, 1, 0, 1), strict=True):
        row[name] = row.get(name) or [size(f"{name}_{axis}", default) for axis in axes]
    kernel = row.pop("kernel")
    if isinstance(kernel, str):
        kernel = [whole_number("kernel", part) for part in re.split(r"[x×]", kernel.lower())]
        kernel *= len(axes) if len(kernel) == 1 else 1
    first = (channels, filters // groups) if is_true(row, "transposed") else (filters, channels // groups)
    return row | {"x": x, "w": (*first, *kernel), "groups": groups}
