"""`convkit check` on the short CPU shapes, with slowdowns put into randomly chosen series."""

import json
import os
import random
from time import monotonic
from typing import Annotated, Any

import typer

from tests.fixtures.sandbox import Sandbox, sandbox, short_cpu_series


def _check(box: Sandbox) -> dict[str, dict[str, Any]]:
    report = box.json("check", "HEAD~1", "HEAD", "--bench", "^cpu/")
    return {verdict["series"]: verdict for verdict in report["verdicts"]}


def main(
    runs: int = 20,
    slower: Annotated[list[float] | None, typer.Option(help="Slow one series by this many percent.")] = None,
    seed: int = 0,
) -> None:
    """Prints a line of JSON for each run."""
    for run in range(seed, seed + runs):
        slowed = dict(zip(random.Random(run).sample(short_cpu_series(), len(slower or [])), slower or [], strict=True))
        with sandbox() as box:
            for name in slowed:  # the wrapper itself costs every series a little, so the base has it too
                box.slow_down(name, 1)
            box.commit("Base")
            box.restore()
            for name, percent in slowed.items():
                box.slow_down(name, 1 + percent / 100)
            box.commit("Change")
            start = monotonic()
            verdicts = _check(box)
        told = {name: [v[key] for key in ("status", "ratio", "low", "high", "pairs")] for name, v in verdicts.items()}
        untouched = {name: found for name, found in told.items() if name not in slowed}
        outcome = {
            "seed": run,
            "seconds": round(monotonic() - start),
            "load": round(os.getloadavg()[0], 1),
            "pairs": sum(verdict["pairs"] for verdict in verdicts.values()),
            "slowed": [[name, percent, *told[name]] for name, percent in slowed.items()],
            "not_bounded": {name: found for name, found in untouched.items() if found[0] not in ("same", "bounded")},
        }
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    typer.run(main)
