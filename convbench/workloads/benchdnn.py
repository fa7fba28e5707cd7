"""oneDNN's benchdnn shape files, such as `g1mb50ic3ih224oc64oh112kh7sh2ph3n"conv1"`."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .cases import LineError, WorkloadWarning, check_count

_KEY = r"(g|mb|ic|oc|[iokspd][dhw])(\d{1,12})_*"
_DESCRIPTOR = re.compile(rf"(?P<sizes>(?:{_KEY})+)(?:n(?P<name>.*))?", re.IGNORECASE | re.ASCII)
_WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s"#])+|"')
_DEFAULT_BATCH = 2


def recognises(text: str) -> bool:
    first = re.search(r"^[ \t]*([^#\s]\S*)", text, re.MULTILINE)
    return bool(first and re.match(rf"--\w|(?:{_KEY}){{2}}", first[1], re.IGNORECASE))


def read(text: str, transposed: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the line and the fields of each case. A file does not show whether it is `transposed`."""
    words = []
    for line, content in enumerate(text.split("\n"), 1):
        if content:
            words += [(line, word) for word in _WORD.findall(content) if not word.startswith("#") and word != "\\"]
            check_count(len(words))
    names: Counter[str] = Counter()
    warned = transposed
    for line, word in words:
        try:
            case, upsamples = _case(word, transposed)
        except ValueError as error:
            raise LineError(line, error) from None
        if upsamples and not warned:
            cause = "this strided shape has more outputs than inputs: if the file has deconvolutions, give --transposed"
            warnings.warn(f"line {line}: {cause}", WorkloadWarning, 2)
            warned = True
        names[case["name"]] += 1  # benchdnn lets names repeat
        if case["name"] and names[case["name"]] > 1:
            case["name"] += f" (line {line})"
        yield line, case


def _case(word: str, transposed: bool) -> tuple[dict[str, Any], bool]:
    """Returns the fields of one shape, and whether it is strided and yet has more outputs than inputs."""
    if word.startswith("--"):
        raise ValueError(f"{word[:40]} is an option of benchdnn: give a file of shapes alone")
    if not (found := _DESCRIPTOR.fullmatch(word)):
        raise ValueError(f"{word[:60]} is not a benchdnn shape")
    pairs = re.findall(_KEY, found["sizes"].lower())
    sizes = {key: int(number) for key, number in pairs}
    if len(sizes) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is given twice")
    groups = sizes.get("g", 1)
    for key in ("ic", "oc"):
        if not sizes.get(key):
            raise ValueError(f"{key} is missing")
        if not groups or sizes[key] % groups:
            raise ValueError(f"{key}{sizes[key]} does not divide into {groups} groups")

    # A value that is the default does not make an axis present. A lone depth means a cube, a lone height a square.
    present = "".join(
        a for a in "dhw" if any(sizes.get(key + a, int(key == "s")) != int(key == "s") for key in "iokspd")
    )
    axes = {"d": "ddd", "dhw": "dhw", "h": "hh", "hw": "hw", "w": "w"}.get(present)
    if axes is None:
        raise ValueError("it must give a width; a height, with or without a width; or a depth, with both or neither")
    size, kernel, stride, dilation, before, after = zip(*(_axis(sizes, a, transposed) for a in axes), strict=True)
    first, second = (sizes["ic"], sizes["oc"]) if transposed else (sizes["oc"], sizes["ic"])

    name = (found["name"] or "").replace('"', "")
    repeated = re.fullmatch(r"(.*)\*(\d{1,9})", name)
    case = {
        "name": repeated[1] if repeated else name,
        "count": int(repeated[2]) if repeated else 1,
        "x": (sizes.get("mb", _DEFAULT_BATCH), sizes["ic"], *size),
        "w": (first, second // groups, *kernel),
        "stride": stride,
        "padding": before,
        "padding_end": after,
        "dilation": dilation,
        "groups": groups,
        "transposed": transposed,
    }
    return case, any(sizes.get(f"s{a}", 1) > 1 and sizes.get(f"o{a}", 0) > sizes[f"i{a}"] for a in axes)


def _axis(sizes: dict[str, int], axis: str, transposed: bool) -> tuple[int, ...]:
    """Input size, kernel, stride, dilation, and the padding at each end."""
    size, out, kernel, stride, padding, gaps = (sizes.get(key + axis) for key in "iokspd")
    stride = 1 if stride is None else stride
    if not size or not kernel or not stride:
        raise ValueError(f"{'i' if not size else 'k' if not kernel else 's'}{axis} must be given, and above 0")
    dilation = (gaps or 0) + 1  # benchdnn counts the gaps between taps
    extent = (kernel - 1) * dilation + 1
    if not out:
        return size, kernel, stride, dilation, padding or 0, padding or 0
    few, many = (size, out) if transposed else (out, size)
    total = (few - 1) * stride + extent - many
    before = int(total / 2) if padding is None else padding
    even = not transposed and before >= 0 and (size + 2 * before - extent) // stride + 1 == out
    return size, kernel, stride, dilation, before, before if even else total - before
