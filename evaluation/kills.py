"""Kill `asv run` at random moments. Is every stored file whole, nothing lost, and no time under the wrong commit?"""

import json
import os

import typer

from convtrack.jobs.confirm import LIMIT_VARIABLE
from tests.fixtures.kills import kills
from tests.fixtures.sandbox import sandbox


def main(count: int = 100, commits: int = 7, seed: int = 0) -> None:
    """Prints a line of JSON for each run, until `count` were killed. Stops at the first loss."""
    os.environ[LIMIT_VARIABLE] = "0"
    with sandbox() as box:
        for outcome in kills(box, count, commits, seed):
            print(json.dumps(outcome), flush=True)
    print("Nothing was lost")


if __name__ == "__main__":
    typer.run(main)
