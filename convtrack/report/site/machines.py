"""Machines as the site names and lists them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ...analysis.overview import Overview
from ...series import Series

_OUR_NAME = re.compile(r"(?P<cpu>.+?)(?:-f(?P<family>\d+)m(?P<model>\d+))?-(?P<cores>\d+)c(?:-(?P<gpu>.+))?")
_CAPITALS = ("amd", "epyc", "nvidia", "rtx", "gtx", "nvl", "sxm", "arm")
_GENERATIONS = {  # by CPUID family and model
    "6 85": "Skylake or Cascade Lake",
    "6 106": "Ice Lake",
    "6 143": "Sapphire Rapids",
    "6 207": "Emerald Rapids",
    "6 173": "Granite Rapids",
    "23 1": "Zen",
    "23 49": "Zen 2",
    "25 1": "Zen 3",
    "25 17": "Zen 4",
    "26 2": "Zen 5",
}


def readable(name: str) -> str:
    """Spells out a name that `machine.describe` made of the hardware. One that a person chose stays."""
    if not (parts := _OUR_NAME.fullmatch(name)):
        return name
    cpu, cores, family, model = _spelled(parts["cpu"]), parts["cores"], parts["family"], parts["model"]
    if family:
        cpu += f" ({_GENERATIONS.get(f'{family} {model}', f'family {family}, model {model}')})"
    host = f"{cpu}, 1 core" if cores == "1" else f"{cpu}, {cores} cores"
    return f"{_spelled(parts['gpu'])} on {host}" if parts["gpu"] else host


def _spelled(words: str) -> str:
    return " ".join(w.upper() if w in _CAPITALS or not w.isalpha() else w.title() for w in words.split("-"))


@dataclass(frozen=True)
class Machine:
    name: str
    reported: float
    commit: str = ""  # the newest that it has measured
    subject: str = ""
    behind: int = 0  # later commits that touch the library
    measured: int = 0  # series that have a value at that commit
    failed: int = 0
    unsupported: int = 0
    known: int = 0  # series of today's suite that it has ever run


def listed(overview: Overview, suite: Collection[Series]) -> Iterator[Machine]:
    """Yields the machines, those with the newest commits first. Each is shown on the first branch that it measured."""
    found = (_machine(overview, name, time, suite) for name, time in overview.last_reports.items())
    yield from sorted(found, key=lambda machine: (not machine.commit, machine.behind, -machine.reported))


def _machine(overview: Overview, name: str, reported: float, suite: Collection[Series]) -> Machine:
    for analysis in overview.analyses:
        last = [(key.series, points[-1]) for key, points in analysis.history.tracks.items() if key.machine == name]
        if last:
            branch, newest = analysis.branch, max(point.position for _, point in last)
            there = {series for series, point in last if point.position == newest}
            empty = {series: point for series, point in last if point.position == newest and point.value is None}
            failed = sum(point.outcome.broken for point in empty.values())
            known = there | {series for series, _ in last if series in suite}
            commit, behind = branch.commits[newest], len(branch.library_range(newest, len(branch.commits)))
            counts = len(there - empty.keys()), failed, len(empty) - failed, len(known)
            return Machine(name, reported, commit, branch.log[commit].subject, behind, *counts)
    return Machine(name, reported)
