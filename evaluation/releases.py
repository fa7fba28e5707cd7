"""Is the right release of a dependency named? A toy project, and its dependencies in a local index."""

import json
import os
import random
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import typer

from tests.fixtures.index import Dependent, Index

app = typer.Typer()


def _print(seed: int, start: float, **outcome: Any) -> None:
    took = {"seed": seed, "seconds": round(monotonic() - start), "load": round(os.getloadavg()[0], 1)}
    print(json.dumps(took | outcome), flush=True)


@app.command()
def bisect(runs: int = 10, releases: int = 16, percent: float = 10, seed: int = 0) -> None:
    """`bisect --package` over releases of which a random one is the first slow one. Prints a line for each run."""
    for run in range(seed, seed + runs):
        guilty = random.Random(run).randrange(1, releases)
        with tempfile.TemporaryDirectory() as folder:
            index = Index(Path(folder, "index"))
            for number in range(releases):
                index.release("dep", f"1.{number}", 1 + percent / 100 * (number >= guilty))
            index.release("dep", "2.0")  # which the environment gets, so that it holds neither end
            toy = Dependent(Path(folder, "project"), index, "import dep\ndef time_work(): dep.work()")
            start = monotonic()
            found = toy.json("bisect", "--package", "dep", "1.0", f"1.{releases - 1}")
            installs = len(list(toy.folder.glob("env/releases/*/dep-*")))
        [verdict] = found["verdicts"]
        why = [function["name"] for function in verdict["functions"][:1]]
        right = found["first_bad"] == f"1.{guilty}" and verdict["status"] == "slower"
        _print(run, start, right=right, installs=installs, ratio=verdict["ratio"], why=why)


@app.command()
def night(runs: int = 5, percent: float = 10, seed: int = 0) -> None:
    """A night with five commits and four releases of indirect dependencies, of which a random one is slower."""
    names = ("north", "east", "south", "west")
    benchmarks = f"import {', '.join(names)}\ndef time_work():\n    toy.work('it', 200)\n"
    benchmarks += "".join(f"    {name}.work(1000)\n" for name in names)
    for run in range(seed, seed + runs):
        guilty = random.Random(run).choice(names)
        with tempfile.TemporaryDirectory() as folder:
            index = Index(Path(folder, "index"))
            index.release("dep", "1.0", requires=names)
            for name in names:
                index.release(name, "1.0")
            toy = Dependent(Path(folder, "project"), index, benchmarks)
            toy.json("nightly", "--cap", "1")
            for name in names:  # each has 1,000 of the 4,200 steps
                index.release(name, "1.1", 1 + 4.2 * percent / 100 * (name == guilty))
            for _ in range(5):
                toy.commit()
            start = monotonic()
            alerts = toy.json("nightly", "--cap", "5")["alerts"]
        told = [[alert["id"], alert["state"], alert["versions"], alert["findings"][0]["ratio"]] for alert in alerts]
        right = [each[1:3] for each in told] == [["confirmed", {guilty: ["1.0", "1.1"]}]]
        _print(run, start, right=right, alerts=told)


if __name__ == "__main__":
    app()
