"""MIOpenDriver's command lines, wherever they stand: in a script, or in a log of MIOPEN_ENABLE_LOGGING_CMD=1."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from .cases import LineError, WorkloadWarning, check_count, whole_number

_COMMAND = re.compile(r"MIOpenDriver(?:\.exe)?[\"']?\s+conv(\w*)\s+(?=-)((?:(?!MIOpenDriver)[^|;&>])*)")
_OPTION = re.compile(r"(?<!\S)(-[^\s-]|--\w+)[\"']?(?:[\s=]+(?!-\D)[\"']?([^\s\"',`)\]}\x1b\\]+))?")
_DTYPES = {"": "float32", "fp16": "float16", "bfp16": "bfloat16"}
_OPTIONS = {  # the options that describe the problem, each with its letter and the driver's default
    "spatial_dim": ("_", "2"),
    "batchsize": ("n", "100"),
    "in_channels": ("c", "3"),
    "out_channels": ("k", "32"),
    "group_count": ("g", "1"),
    "bias": ("b", "0"),
    "forw": ("F", "0"),
    "mode": ("m", "conv"),
    "pad_mode": ("z", "default"),
    "in_layout": ("I", "NCHW"),
} | {
    f"{name}_{axis}": (letter, default)
    for name, letters, default in (
        ("in", "!HW", "32"),
        ("fil", "@yx", "3"),
        ("conv_stride", "#uv", "1"),
        ("pad", "$pq", "0"),
        ("dilation", "^lj", "1"),
        ("trans_output_pad", "%YX", "0"),
    )
    for axis, letter in zip("dhw", letters, strict=True)
}
_NAMES = {flag: name for name, (letter, _) in _OPTIONS.items() for flag in (f"-{letter}", f"--{name}")}


def _commands(text: str) -> Iterator[tuple[int, str, str, bool]]:
    """Each command's line, data type and options, and whether it was a run: MIOpen logs its searches too."""
    number = 1
    for line in re.split(r"(?<!\\)\n", text) if "MIOpenDriver" in text else ():
        if "MIOpenDriver" in line and not line.lstrip().startswith("#"):
            for kind, options in _COMMAND.findall(line.replace("\\\n", " ")):
                yield number, kind, options, "LogCmdFind" not in line[:1000]
        number += 1 + line.count("\n")


def recognises(text: str) -> bool:
    return any(_commands(text))


def read(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The first line and the fields of each distinct convolution. Its count is that of its forward runs."""
    commands: dict[tuple[str, str], list[int]] = {}  # the first line, and the number of runs
    for line, kind, options, ran in _commands(text):
        commands.setdefault((kind, options), [line, 0])[1] += ran
        check_count(len(commands))
    cases: dict[str, tuple[int, dict[str, Any]]] = {}
    names, skipped = set(), set()
    for (kind, options), (line, runs) in commands.items():
        if kind not in _DTYPES:
            if kind not in skipped:
                warnings.warn(f"line {line}: conv{kind} has no dtype here, and is left out", WorkloadWarning, 2)
            skipped.add(kind)
            continue
        try:
            case, forward = _case(_DTYPES[kind], options)
        except ValueError as error:
            raise LineError(line, error) from None
        if (key := repr(case)) not in cases:
            if case["name"] in names:
                case["name"] += f" (line {line}, case {len(cases) + 1})"
            names.add(case["name"])
            cases[key] = line, case | {"count": 0}
        if forward:
            cases[key][1]["count"] += runs
    return ((line, case | {"count": case["count"] or 1}) for line, case in cases.values())


def _case(dtype: str, options: str) -> tuple[dict[str, Any], bool]:
    """A command's fields, and whether it runs the forward pass."""
    given = {name: default for name, (_, default) in _OPTIONS.items()}
    for flag, value in _OPTION.findall(options):
        if flag in _NAMES and not value:
            raise ValueError(f"{flag} has no value")
        given[_NAMES.get(flag, "")] = value

    def number(name: str) -> int:
        return whole_number(f"-{_OPTIONS[name][0]} (--{name})", given[name])

    def per_axis(name: str) -> list[int]:
        return [number(f"{name}_{axis}") for axis in "dhw"[-number("spatial_dim") :]]

    for name, allowed in (("spatial_dim", "2 3"), ("mode", "conv trans"), ("pad_mode", "default same valid")):
        if given[name] not in allowed.split():
            raise ValueError(f"--{name} must be {' or '.join(allowed.split())}, not {given[name][:40]}")
    channels, filters, groups = number("in_channels"), number("out_channels"), max(1, number("group_count"))
    if channels % groups or filters % groups:
        raise ValueError(f"-c {channels} and -k {filters} must both divide into -g {groups} groups")
    size, kernel, stride, transposed = per_axis("in"), per_axis("fil"), per_axis("conv_stride"), given["mode"] != "conv"
    before = after = per_axis("pad")
    if given["pad_mode"] != "default" and not transposed and set(per_axis("dilation")) == {1} and min(stride) > 0:
        axes = zip(size, kernel, stride, strict=True)
        totals = [max(0, k - (n % s or s)) * (given["pad_mode"] == "same") for n, k, s in axes]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    shapes = ("x".join(map(str, each)) for each in (size, kernel, stride[:1] if len(set(stride)) == 1 else stride))
    name = "n{}-c{}-{}-k{}-{}-s{}".format(number("batchsize"), channels, next(shapes), filters, *shapes)
    if groups > 1:
        name += f"-g{groups}"
    case = {
        "name": f"transposed-{name}" if transposed else name,
        "x": (number("batchsize"), channels, *size),
        "w": (channels, filters // groups, *kernel) if transposed else (filters, channels // groups, *kernel),
        "stride": stride,
        "padding": before,
        "padding_end": after,
        "dilation": per_axis("dilation"),
        "groups": groups,
        "dtype": dtype,
        "bias": bool(number("bias")),
        "layout": given["in_layout"],
        "transposed": transposed,
        "output_padding": per_axis("trans_output_pad") if transposed else 0,
    }
    return case, number("forw") == 0 or number("forw") % 2 == 1
