"""`asv run` on all CPU series of commits that each change every footprint, and then `asv compare` of each pair."""

import contextlib
import json
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from time import monotonic
from typing import Annotated

import typer

from tests.fixtures.sandbox import Sandbox, sandbox, short_cpu_series

# Works through 64 MB in bursts, as a build or a test run on the same machine would.
_NEIGHBOUR = """
import random, time
data = bytearray(2**26)
while True:
    end = time.monotonic() + random.uniform(0.05, 3)
    while time.monotonic() < end:
        bytes(data)
    time.sleep(random.uniform(0, 0.5))
"""


@contextlib.contextmanager
def _neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def _verdicts(box: Sandbox, base: str, head: str, marks: str = "-+!") -> dict[str, str]:
    """Those of the rows with one of these marks, by series."""
    done = box.run("asv", "compare", base, head)
    done.check_returncode()
    rows = re.findall(rf"^\| [{marks}] .*\| conv\.(\w+)\.\w+\('(.+)', '(.+)'\) +\| (.*?) +\|$", done.stdout, re.M)
    return {f"{group.lower()}/{case}/{backend}": verdict for group, case, backend, verdict in rows}


def main(
    runs: int = 10,
    pairs: Annotated[int, typer.Option(help="Of neighbouring commits, in each run.")] = 1,
    slower: Annotated[list[float] | None, typer.Option(help="The last commit slows a series by this percent.")] = None,
    busy: Annotated[bool, typer.Option(help="Keep a second process busy.")] = False,
    seed: int = 0,
) -> None:
    """Prints a line of JSON for each run."""
    for run in range(seed, seed + runs):
        slowed = dict(zip(random.Random(run).sample(short_cpu_series(), len(slower or [])), slower or [], strict=True))
        with sandbox() as box, _neighbour() if busy else contextlib.nullcontext():
            commits = []
            for number in range(pairs + 1):
                box.restore()
                for name, percent in slowed.items():  # the wrapper itself costs a little, so every commit has it
                    box.slow_down(name, 1 + percent / 100 * (number == pairs))
                commits.append(box.commit(f"Commit {number}"))
            start = monotonic()
            box.run("asv", "run", f"HEAD~{pairs + 1}..HEAD").check_returncode()
            seconds, marks = round(monotonic() - start), [_verdicts(box, *pair) for pair in pairwise(commits)]
            alerts, unmarked = box.json("regressions")["alerts"], _verdicts(box, commits[-2], commits[-1], " ")
        outcome = {
            "seed": run,
            "seconds": seconds,
            "slowed": [
                [name, percent, marks[-1].pop(name, f"not marked: {unmarked.get(name)}")]
                for name, percent in slowed.items()
            ],
            "pairs_with_false_marks": list(filter(None, marks)),
            "other_alerts": [
                [f["series"], f["state"]] for a in alerts for f in a["findings"] if f["series"] not in slowed
            ],
        }
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    typer.run(main)
