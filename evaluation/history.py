"""A real slowdown in one of 20 commits: is the right commit named?"""

import json
import random
import re
from enum import StrEnum
from time import monotonic

import typer

from tests.fixtures.sandbox import Sandbox, sandbox, short_cpu_series

COMMITS = 20


class Way(StrEnum):
    EVERY = "every"  # asv run on every commit, then `convkit bisect`
    ENDS = "ends"  # the same on the two ends
    ASV_FIND = "asv-find"


def _named(box: Sandbox, way: Way, series: str, first: str) -> list[str]:
    """The single commits that end up blamed."""
    _, case, backend = series.split("/")
    if way is Way.ASV_FIND:
        found = box.run("asv", "find", f"{first}..HEAD", f"Cpu.time_conv.*'{case}', '{backend}'").stdout
        return re.findall(r"Greatest regression found: (\w{8})", found)
    bench = ("--bench", f"Cpu.track_ratio.*'{case}', '{backend}'")
    ends = f"--no-walk {first} HEAD"
    box.run("asv", "run", f"{first}^..HEAD" if way is Way.EVERY else ends, *bench).check_returncode()
    alerts = box.json("bisect")["alerts"]  # confirms first
    return [alert["id"] for alert in alerts if alert["state"] == "confirmed" and alert["commits"] == 1]


def main(way: Way, percent: float, runs: int = 10, seed: int = 0) -> None:
    """Prints a line of JSON for each run. With a percent of 0 nothing should be named."""
    for run in range(seed, seed + runs):
        r = random.Random(run)
        series, guilty = r.choice(short_cpu_series()), r.randrange(5, COMMITS - 3)
        with sandbox() as box:
            hashes = []
            for number in range(COMMITS):
                box.restore()
                box.slow_down(series, 1 + percent / 100 * (number >= guilty))
                hashes.append(box.commit(f"Commit {number}"))
            start = monotonic()
            named = _named(box, way, series, hashes[0])
        right = named == ([hashes[guilty][:8]] if percent else [])
        outcome = {"seed": run, "series": series, "seconds": round(monotonic() - start), "named": len(named)}
        print(json.dumps(outcome | {"right": right}), flush=True)


if __name__ == "__main__":
    typer.run(main)
