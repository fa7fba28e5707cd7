"""`convtrack check`, or `asv continuous` without the plugin, on many short Python benchmarks of another project."""

import json
import os
import random
import re
import resource
import tempfile
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from tests.fixtures.toy import Toy

_TASKS = [
    "sorted(words)",
    "' '.join(words).split()",
    "{word: len(word) for word in words}",
    "set(words) & set(words[::2])",
    "json.loads(json.dumps(words))",
    "re.findall('1[0-4]+', ''.join(words))",
    "[f'{word:>12}' for word in words]",
    "sum(map(float, words))",
    "heapq.nsmallest(20, words)",
    "pickle.loads(pickle.dumps(words))",
]
_SIZES, _REPEATS = (30, 60), 50
_BENCHMARKS = """
import time

class Words:
    params = (list(range({functions})), {sizes})

    def setup(self, function, size):
        {wait}
        self.words = [str(number * 7919 % 10007) for number in range(size)]
        self.function = getattr(toy, f"task{{function}}")

    def time_run(self, function, size):
        self.function(self.words)
"""
_CASE = r"time_run\((\d+), (\d+)\)"


def _commit(toy: Toy, functions: int, slowed: int, percent: int) -> None:
    source = "import heapq, json, pickle, re\n"
    for number in range(functions):
        repeats = round(_REPEATS * (1 + percent / 100)) if number == slowed else _REPEATS
        source += f"def task{number}(words):\n    for _ in range({repeats}):\n        {_TASKS[number % len(_TASKS)]}\n"
    toy.write("sources/__init__.py", source)
    toy.repo.git.commit("--all", "--allow-empty", "--message", "Change")


def _check(toy: Toy) -> tuple[dict[str, str], dict[str, Any]]:
    report = toy.json("check", "HEAD~1", "HEAD")
    verdicts = report["verdicts"]
    statuses = {"-".join(re.findall(_CASE, verdict["series"])[0]): verdict["status"] for verdict in verdicts}
    named = [function["name"] for verdict in verdicts for function in verdict["functions"][:1]]
    return statuses, {"named": named, "pairs": sum(verdict["pairs"] for verdict in verdicts)}


def _asv_continuous(toy: Toy, factor: float) -> tuple[dict[str, str], dict[str, Any]]:
    toy.configure(plugins=[".offline"])
    toy.run("asv", "machine", "--yes").check_returncode()
    output = toy.run("asv", "continuous", "HEAD~1", "HEAD", "--factor", str(factor)).stdout
    if "BENCHMARKS" not in output:
        raise RuntimeError(output)
    rows = re.findall(rf"^\| ([+-]) .*{_CASE}", output, re.MULTILINE)
    return {f"{function}-{size}": "slower" if sign == "+" else "faster" for sign, function, size in rows}, {}


def main(
    runs: int = 10,
    functions: int = 100,
    slower: Annotated[int, typer.Option(help="Slow one function by this many percent, a multiple of 2.")] = 12,
    setup: Annotated[float, typer.Option(help="The seconds of each setup. Then a function has one case, not two.")] = 0,
    peer: Annotated[float, typer.Option(help="Measure `asv continuous` with this --factor instead.")] = 0,
    seed: int = 0,
) -> None:
    """Prints a line of JSON for each run."""
    sizes = list(_SIZES[-1:] if setup else _SIZES)
    for run in range(seed, seed + runs):
        slowed = random.Random(run).randrange(functions)
        benchmarks = _BENCHMARKS.format(functions=functions, sizes=sizes, wait=f"time.sleep({setup})" if setup else "")
        with tempfile.TemporaryDirectory() as folder:
            toy = Toy(Path(folder, "project"), benchmarks)
            for percent in (0, slower):
                _commit(toy, functions, slowed, percent)
            start = monotonic()
            statuses, more = _asv_continuous(toy, peer) if peer else _check(toy)
        outcome = {
            "seed": run,
            "seconds": round(monotonic() - start),
            "load": round(os.getloadavg()[0], 1),
            "megabytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
            "slowed": [slowed, *(statuses.pop(f"{slowed}-{size}", "same") for size in sizes)] if slower else None,
            "false_flags": {name: status for name, status in statuses.items() if status in ("slower", "faster")},
            "unbounded": sum(status not in ("same", "bounded", "slower", "faster") for status in statuses.values()),
        }
        print(json.dumps(outcome | more), flush=True)


if __name__ == "__main__":
    typer.run(main)
