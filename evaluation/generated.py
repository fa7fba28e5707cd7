"""Invented histories in asv's format, for tests and for measuring how the site scales. Never for results/."""

import json
import random
import subprocess
import time
from collections.abc import Callable

from .sandbox import Sandbox

Level = Callable[[str, int], float | None]  # of a case at a commit's number: the true ratio, or None for a failure
BACKENDS = ["mkldnn", "thnn"]
_COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_ci_99_a", "stats_ci_99_b"]
_COLUMNS += ["stats_q_25", "stats_q_75", "stats_number", "stats_repeat", "samples"]
_UNITS = {"conv.Cpu.time_conv": ("time", "seconds", 0.004), "conv.Cpu.track_ratio": ("track", "× torch", 1.0)}


def add_commits(box: Sandbox, messages: list[str]) -> list[str]:
    """Each touches the library. Through fast-import, which makes thousands in a second."""
    stream = b""
    for number, message in enumerate(messages):
        text, now = message.encode(), int(time.time()) - len(messages) + number
        parent = b"from refs/heads/main^0\n" if number == 0 else b""
        content = f"# {now} {number}\n".encode()
        stream += b"commit refs/heads/main\ncommitter convkit <convkit@example.invalid> %d +0000\n" % now
        stream += b"data %d\n%s\n%s" % (len(text), text, parent)
        stream += b"M 644 inline convkit/generated.py\ndata %d\n%s\n" % (len(content), content)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=box.root, input=stream, check=True)
    box.repo.git.reset("--hard")
    return list(box.repo.git.rev_list("--reverse", f"-{len(messages)}", "HEAD").split())


def add_results(
    box: Sandbox,
    commits: dict[int, str],
    cases: list[str],
    level: Level = lambda case, number: 1.0,
    *,
    machine: str = "generated",
    torch: str = "2.13.0",
    driver: str = "1",
    stamp: str = "version-case",
    noise: float = 0.004,
    started: float | None = None,
    footprint: Callable[[int], str] = lambda number: "",
) -> None:
    """Results for `commits`, by number. `level` applies to the first backend; the second never changes."""
    params = [[repr(case) for case in cases], [repr(backend) for backend in BACKENDS]]
    folder = box.root / "results" / machine
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "machine.json").write_text(json.dumps({"machine": machine, "version": 1}))
    listed = {
        name: {
            "name": name,
            "params": params,
            "param_names": ["case", "backend"],
            "version": "1",
            "type": kind,
            "unit": unit,
            "code": "",
        }
        for name, (kind, unit, _) in _UNITS.items()
    }
    (folder.parent / "benchmarks.json").write_text(json.dumps(listed | {"version": 2}))

    environment = f"hostenv-py3.11-torch{torch}"
    for number, commit in commits.items():
        note = {"stamp": stamp, "footprint": footprint(number)}
        notes = {f"cpu/{case}/{backend}": note for case in cases for backend in BACKENDS}
        r = random.Random(f"{machine} {number}")
        levels = [true for case in cases for true in (level(case, number), 1.0)]
        results = {}
        for name, (_, _, scale) in _UNITS.items():
            values = [true and round(true * scale * r.lognormvariate(0, noise), 7) for true in levels]
            lows, highs = ([value and round(value * factor, 7) for value in values] for factor in (0.99, 1.01))
            counts = [[value and count for value in values] for count in (1, 10)]
            samples = [value and [round(value * (0.99 + n / 450), 7) for n in range(10)] for value in values]
            when = int(1000 * (started or time.time()))
            results[name] = [values, params, "1", when, 1.0, lows, highs, lows, highs, *counts, samples]
        content = {
            "commit_hash": commit,
            "env_name": environment,
            "date": 1000 * (1_700_000_000 + number),
            "params": {"machine": machine, "python": "3.11", "torch": torch},
            "python": "3.11",
            "requirements": {"torch": torch},
            "env_vars": {},
            "result_columns": _COLUMNS,
            "results": results,
            "version": 2,
            "convkit": {"format": 1, "software": {"driver": driver}, "series": notes},
        }
        (folder / f"{commit[:8]}-{environment}.json").write_text(json.dumps(content))
