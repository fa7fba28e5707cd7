"""`convtrack check`, or `asv continuous` without the plugin, on 30 plain Python benchmarks of another project."""

import json
import random
import re
import tempfile
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

from tests.fixtures.toy import Toy

_TASKS = {
    "sort": "sorted(words)",
    "join": "' '.join(words).split()",
    "dict": "{word: len(word) for word in words}",
    "set": "set(words) & set(words[::2])",
    "json": "json.loads(json.dumps(words))",
    "regex": "re.findall('1[0-4]+', ''.join(words))",
    "format": "[f'{word:>12}' for word in words]",
    "parse": "sum(map(float, words))",
    "heap": "heapq.nsmallest(20, words)",
    "pickle": "pickle.loads(pickle.dumps(words))",
}
_SIZES = (30, 300, 3000)
_LIBRARY = f"""
import heapq, json, pickle, re
TASKS = {{{", ".join(f"{name!r}: lambda words: {code}" for name, code in _TASKS.items())}}}

def run(task, words):
    for _ in range(round(20 * cost(f"{{task}}-{{len(words)}}"))):
        TASKS[task](words)
"""
_BENCHMARKS = f"""
class Words:
    params = ({list(_TASKS)}, {list(_SIZES)})
    param_names = ("task", "size")

    def setup(self, task, size):
        self.words = [str(number * 7919 % 10007) for number in range(size)]

    def time_run(self, task, size):
        toy.run(task, self.words)
"""
_CASE = r"time_run\('(\w+)', (\d+)\)"


def _check(toy: Toy) -> dict[str, str]:
    verdicts = toy.json("check", "HEAD~1", "HEAD")["verdicts"]
    return {"-".join(re.findall(_CASE, verdict["series"])[0]): verdict["status"] for verdict in verdicts}


def _asv_continuous(toy: Toy, factor: float) -> dict[str, str]:
    toy.configure(plugins=[".offline"])
    toy.run("asv", "machine", "--yes").check_returncode()
    output = toy.run("asv", "continuous", "HEAD~1", "HEAD", "--factor", str(factor)).stdout
    if "BENCHMARKS" not in output:
        raise RuntimeError(output)
    rows = re.findall(rf"^\| ([+-]) .*{_CASE}", output, re.MULTILINE)
    return {f"{task}-{size}": "slower" if sign == "+" else "faster" for sign, task, size in rows}


def main(
    runs: int = 10,
    slower: Annotated[int, typer.Option(help="Slow one benchmark by this many percent, a multiple of 5.")] = 0,
    peer: Annotated[float, typer.Option(help="Measure `asv continuous` with this --factor instead.")] = 0,
    seed: int = 0,
) -> None:
    """Prints a line of JSON for each run."""
    for run in range(seed, seed + runs):
        case = random.Random(run).choice([f"{task}-{size}" for task, size in product(_TASKS, _SIZES)])
        with tempfile.TemporaryDirectory() as folder:
            toy = Toy(Path(folder, "project"), _BENCHMARKS)
            toy.commit(_LIBRARY)
            toy.commit(_LIBRARY, **{case: 1 + slower / 100})
            start = monotonic()
            statuses = _asv_continuous(toy, peer) if peer else _check(toy)
        outcome = {
            "seed": run,
            "seconds": round(monotonic() - start),
            "slowed": [case, statuses.pop(case, "same")] if slower else None,
            "false_flags": {name: status for name, status in statuses.items() if status not in ("same", "undecided")},
            "undecided": sum(status == "undecided" for status in statuses.values()),
        }
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    typer.run(main)
