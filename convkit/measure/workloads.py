"""Named problems, read from JSON."""

import json
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..problem import Problem

SUITES = Path(__file__).parent / "suites"
_PER_AXIS = {"stride": 1, "padding": 0, "dilation": 1}
_NOTES = ("name", "tags", "origin")


class WorkloadError(ValueError):
    """A workload file cannot be read. The message names the file, the case and the cause."""


@dataclass(frozen=True)
class Workload:
    name: str
    problem: Problem
    tags: tuple[str, ...] = ()


def suites() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.json"))


def load(source: str | Path) -> list[Workload]:
    """The cases of a built-in suite, given by name, or of a JSON file."""
    path = SUITES / f"{source}.json" if source in suites() else Path(source)
    try:
        cases = json.loads(path.read_bytes())
    except OSError as error:
        raise WorkloadError(f"{source}: {error.strerror}; the built-in suites are {', '.join(suites())}") from None
    except ValueError as error:
        raise WorkloadError(f"{source} is not JSON: {error}") from None
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise WorkloadError(f"{source} must hold a list with one object for each case")

    workloads = []
    for number, case in enumerate(cases, 1):
        try:
            problem = parse_problem({key: value for key, value in case.items() if key not in _NOTES})
            workloads.append(Workload(str(case.get("name") or f"case-{number}"), problem, tuple(case.get("tags", ()))))
        except (TypeError, ValueError) as error:
            raise WorkloadError(f"{source}, case {number} ({case.get('name', 'no name')}): {error}") from None
    for name, count in Counter(workload.name for workload in workloads).items():
        if count > 1:
            raise WorkloadError(f"{source}: {count} cases are named {name}")
    return workloads


def parse_problem(case: dict[str, Any]) -> Problem:
    """A problem from its JSON form. Stride, padding and dilation left out take torch's defaults."""
    if unknown := case.keys() - {field.name for field in fields(Problem)}:
        raise ValueError(f"unknown field {min(unknown)}")
    values: dict[str, Any] = dict(case, x=_whole_numbers("x", case.get("x")), w=_whole_numbers("w", case.get("w")))
    for name, default in _PER_AXIS.items():
        value = case.get(name, default)
        values[name] = _whole_numbers(name, [value] * (len(values["x"]) - 2) if type(value) is int else value)
    if type(case.get("groups", 1)) is not int:
        raise ValueError("groups must be a whole number")
    if type(case.get("bias", False)) is not bool:
        raise ValueError("bias must be true or false")
    return Problem(**values)


def _whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or any(type(item) is not int for item in value):
        raise ValueError(f"{name} must be a list of whole numbers, not {json.dumps(value)}")
    return tuple(value)
