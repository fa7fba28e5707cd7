"""The time and memory of `asv compare` and `asv publish`, and the size of the front page, on a generated history."""

import json
import os
import random
import re
import resource
from time import monotonic

import typer

from tests.fixtures.generated import BACKENDS, add_commits, add_results
from tests.fixtures.sandbox import Sandbox, sandbox


def main(commits: int = 2000, series: int = 300) -> None:
    """Each series has a time and a ratio. One case in five has a step."""
    cases = [f"case-{number}" for number in range(series // len(BACKENDS))]
    r = random.Random(0)
    steps = {case: (r.randrange(commits), r.choice([0.8, 1.1, 1.3])) for case in cases[::5]}

    def level(case: str, number: int) -> float:
        start, factor = steps.get(case, (0, 1.0))
        return factor if number >= start else 1.0

    with sandbox() as box:
        hashes = add_commits(box, [f"Change number {number}" for number in range(commits)])
        add_results(box, dict(enumerate(hashes)), cases, level, noise=0.014)
        outcome = {
            "compare": _cost(box, "compare", hashes[len(hashes) // 4], hashes[-1]),
            "publish": _cost(box, "publish"),
        }
        site = box.root / "html"
        loaded = re.findall(r'"(static/.+?)"', (site / "index.html").read_text())
        front = [site / name for name in ("index.html", "data/index.js", *loaded)]
        size = sum(path.stat().st_size for path in front) // 1000
    print(json.dumps(outcome | {"front_page_kilobytes": size, "load": os.getloadavg()[1]}))


def _cost(box: Sandbox, *command: str) -> dict[str, float]:
    """Of one of asv's commands. The memory is the most that any command so far has taken."""
    start, before = monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    box.run("asv", *command).check_returncode()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "seconds": round(monotonic() - start, 1),
        "cpu_seconds": round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1),
        "peak_megabytes": after.ru_maxrss // 1000,
    }


if __name__ == "__main__":
    typer.run(main)
