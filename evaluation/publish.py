"""The time and memory of `asv publish`, and the size of the front page, on a generated history."""

import json
import random
import re
import resource
from time import monotonic

import typer

from tests.fixtures.generated import BACKENDS, add_commits, add_results
from tests.fixtures.sandbox import sandbox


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
        start = monotonic()
        box.run("asv", "publish").check_returncode()
        site = box.root / "html"
        loaded = re.findall(r'"(static/.+?)"', (site / "index.html").read_text())
        front = [site / name for name in ("index.html", "data/index.js", *loaded)]
        outcome = {
            "seconds": round(monotonic() - start),
            "peak_megabytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000,
            "front_page_kilobytes": sum(path.stat().st_size for path in front) // 1000,
        }
    print(json.dumps(outcome))


if __name__ == "__main__":
    typer.run(main)
