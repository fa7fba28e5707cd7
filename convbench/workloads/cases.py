"""One case of a workload file, from its fields as people write them."""

import difflib
import json
import re
from dataclasses import asdict, dataclass, fields
from fractions import Fraction
from typing import Any

from convtrack.errors import InputWarning

from .problem import CHANNELS_LAST, CONTIGUOUS, Problem, Shape
from .uneven import Uneven

MAX_CASES = 100_000
PROBLEM_FIELDS = (*(field.name for field in fields(Problem)), "padding_end")
FIELDS = ("name", *PROBLEM_FIELDS, "count", "tags", "origin")

_DTYPES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
}
_LAYOUTS = {
    CONTIGUOUS: ("contiguous_format", "channels_first", "ncw", "ncl", "nchw", "ncdhw"),
    CHANNELS_LAST: ("channels_last_3d", "channelslast", "nwc", "nlc", "nhwc", "ndhwc"),
}
_FLAGS = {True: ("true", "yes", "y", "t", "1", "1.0"), False: ("false", "no", "n", "f", "0", "0.0", "none")}
_MEANINGS: dict[str, dict[str, Any]] = {
    "dtype": {word: name for name, words in _DTYPES.items() for word in (name, *words)},
    "layout": {word: name for name, words in _LAYOUTS.items() for word in (name, *words)},
    "flag": {word: flag for flag, words in _FLAGS.items() for word in words},
}
_BRACKETS = re.compile(r"torch\.size\(\[(.*)\]\)|\((.*)\)|\[(.*)\]", re.DOTALL)
_SEPARATOR = re.compile(r"\s*([x×*,;])\s*|\s+")
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.0{1,2})?", re.ASCII)
_SCIENTIFIC = re.compile(r"[-+]?\d(?:\.(\d{1,30}))?e([-+]?\d{1,2})", re.ASCII | re.I)  # of spreadsheets and NumPy


class LineError(ValueError):
    """An error in one line of a workload file."""

    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


class WorkloadWarning(InputWarning):
    """Part of a workload file was left out."""


@dataclass(frozen=True)
class Workload:
    name: str
    problem: Problem
    tags: tuple[str, ...] = ()
    count: int = 1  # how often a model runs it
    origin: str = ""
    uneven: Uneven | None = None  # the case as written, if `problem` is only the nearest that torch can run

    def as_json(self) -> dict[str, Any]:
        """Returns the workload as an entry of a workload file. Rarely used fields appear only if they are set."""
        p = self.problem
        rare: dict[str, Any] = {"transposed": p.transposed, "output_padding": not self.uneven and p.output_padding}
        rare |= {"count": self.count > 1 and self.count}
        rare |= {"tags": self.tags, "origin": self.origin}
        usual = {name: value for name, value in asdict(p).items() if name not in rare}
        usual |= self.uneven._asdict() if self.uneven else {}
        return {"name": self.name, **usual, **{name: value for name, value in rare.items() if value}}


def check_count(count: int) -> None:
    if count > MAX_CASES:
        raise ValueError(f"it has over {MAX_CASES:,} cases: split it")


def field_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def check_not_misspelt(name: str) -> None:
    """Raises if an unknown field looks like one of ours. Any other is left out with a warning."""
    if close := difflib.get_close_matches(name, FIELDS, 1, 0.7):
        raise ValueError(f"unknown field {name}: did you mean {close[0]}?")


def parse_case(case: dict[str, Any], number: int) -> Workload:
    count = 1 if _is_blank(case.get("count")) else whole_number("count", case["count"])
    if count < 1:
        raise ValueError(f"count must be 1 or more, not {count}")
    tags = case.get("tags") or ()
    tags = re.findall(r"[^\s,;|\[\]()'\"]+", tags) if isinstance(tags, str) else tags
    if not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
        raise ValueError("tags must be a list of words")
    name = f"case-{number}" if _is_blank(case.get("name")) else str(case["name"]).strip()
    problem, uneven = _parse_problem({key: case[key] for key in PROBLEM_FIELDS if key in case})
    origin = str(case.get("origin") or "").strip()
    return Workload(name, problem, tuple(tag.lower() for tag in tags), count, origin, uneven)


def parse_problem(case: dict[str, Any]) -> Problem:
    """A problem from its JSON form, or from text for each field. Fields left out take torch's defaults."""
    return _parse_problem(case)[0]


def _parse_problem(case: dict[str, Any]) -> tuple[Problem, Uneven | None]:
    if unknown := case.keys() - PROBLEM_FIELDS:
        raise ValueError(f"unknown field {min(unknown)}")
    given = {name: value for name, value in case.items() if not _is_blank(value)}
    for name in ("x", "w"):
        if name not in given:
            raise ValueError(f"{name} is missing")
    x, w = _numbers("x", given["x"]), _numbers("w", given["w"])

    def per_axis(name: str, default: int | Shape) -> Shape:
        values = _numbers(name, given.get(name, default))
        return values * (len(x) - 2) if len(values) == 1 else values

    stride, dilation = per_axis("stride", 1), per_axis("dilation", 1)
    transposed = is_true(given, "transposed")
    word = given["padding"].strip().lower() if isinstance(given.get("padding"), str) else None
    if word in ("same", "valid"):
        totals = [d * (k - 1) * (word == "same") for k, d in zip(w[2:], dilation, strict=False)]
        if word == "same" and (transposed or set(stride) != {1}):
            raise ValueError('padding "same" needs a plain convolution with stride 1: give numbers')
        given["padding"] = [total // 2 for total in totals]
        given.setdefault("padding_end", [total - total // 2 for total in totals])
    padding, extra, uneven = per_axis("padding", 0), per_axis("output_padding", 0), None
    if (end := per_axis("padding_end", padding)) != padding or ("padding_end" in given and min(end, default=0) < 0):
        if any(extra) or {len(values) for values in (end, padding, stride, dilation)} != {len(x) - 2}:
            raise ValueError("with a padding_end, give one number for each axis, and no output_padding")
        uneven = Uneven(x, padding, end)
        x, padding, extra = uneven.evened(stride, dilation, transposed)
    problem = Problem(
        *(x, w, stride, padding, dilation, whole_number("groups", given.get("groups", 1))),
        dtype=parse_dtype(given.get("dtype", "float32")),
        bias=is_true(given, "bias"),
        layout=parse_layout(given.get("layout", CONTIGUOUS)),
        transposed=transposed,
        output_padding=extra,
    )
    exact = uneven and transposed and uneven[1:] == (padding, tuple(map(int.__sub__, padding, extra)))
    return problem, None if exact else uneven


def is_true(case: dict[str, Any], name: str) -> bool:
    return bool(_meaning(name, "flag", case.get(name, False)))


def parse_dtype(value: Any) -> str:
    return str(_meaning("dtype", "dtype", value))


def parse_layout(value: Any) -> str:
    return str(_meaning("layout", "layout", value))


def _is_blank(value: Any) -> bool:
    return value is None or (type(value) is str and not value.strip())


def _meaning(name: str, kind: str, value: Any) -> Any:
    words = _MEANINGS[kind]
    number = _from_scientific(value)
    word = str(value if number is None else number).lower()
    if word not in words and (word := field_name(word).removeprefix("torch.")) not in words:
        choices = " or ".join(dict.fromkeys(str(meaning).lower() for meaning in words.values()))
        raise ValueError(f"{name} must be {choices}, not {_shown(value)}")
    return words[word]


def whole_number(name: str, value: Any) -> int:
    if type(value) is int and abs(value) < 10**18:
        return value
    if type(value) in (str, float) and (found := _NUMBER.fullmatch(str(value).strip())):
        return int(found[0].partition(".")[0])
    if (number := _from_scientific(value)) is not None:
        return number
    raise ValueError(f"{name} must be a whole number in plain digits, not {_shown(value)}")


def _from_scientific(value: Any) -> int | None:
    """The whole number that text such as 2E+00 stands for, if it has every digit: 1.02E+03 may have been 1024."""
    found = _SCIENTIFIC.fullmatch(value.strip()) if type(value) is str else None
    if not found or len(found[1] or "") < int(found[2]):
        return None
    number = Fraction(value)
    return int(number) if number.denominator == 1 and abs(number) < 10**18 else None


def _numbers(name: str, value: Any) -> Shape:
    items = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, str):
        text = value.strip().lower()
        if bracketed := _BRACKETS.fullmatch(text):
            text = bracketed[bracketed.lastindex or 0].strip().removesuffix(",")
        parts = _SEPARATOR.split(text)
        # In "8x1,024x7" the comma may group thousands.
        items = parts[::2] if len({mark in "x×*" for mark in parts[1::2] if mark}) < 2 else [value]
    try:
        return tuple(whole_number(name, item) for item in items)
    except ValueError:
        raise ValueError(f"{name} must be whole numbers, such as 3x3 or (3, 3), not {_shown(value)}") from None


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]
