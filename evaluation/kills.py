"""Kill `asv run` at random moments. Is every stored file whole, nothing lost, and no time under the wrong commit?"""

import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Iterator
from time import monotonic

import typer

from convtrack.jobs.confirm import LIMIT_VARIABLE
from convtrack.project import Project
from convtrack.store import history

from .sandbox import Sandbox, sandbox

SERIES = "overhead/tiny-cpu/thnn"
_RUN = ("run", "ALL", "--skip-existing-commits", "--bench", "Overhead.track_ratio.*tiny-cpu.*thnn")
_FACTOR = 400  # of every other commit, so that a time under its neighbour's name shows


def kills(box: Sandbox, count: int, commits: int, seed: int = 0) -> Iterator[dict[str, float]]:
    """One outcome for each kill. When the history is complete, its results are checked and removed."""
    r = random.Random(seed)
    slow: set[str] = set()
    for number in range(commits):
        box.restore()
        box.slow_down(SERIES, _FACTOR if number % 2 else 1)
        commit = box.commit(f"Commit {number}")
        slow |= {commit} if number % 2 else set()
    start = monotonic()
    box.run("asv", *_RUN).check_returncode()
    whole_run = monotonic() - start
    _check_and_clear(box, slow)

    number = 0
    while number < count:
        before, delay = _stored(box), r.uniform(0.1, 0.8) * whole_run
        command = [sys.executable, "-m", "asv", *_RUN]
        run = subprocess.Popen(command, cwd=box.root, stdout=subprocess.DEVNULL, start_new_session=True)
        try:
            assert run.wait(delay) == 0, "the run after a kill failed"
        except subprocess.TimeoutExpired:
            # Half of the kills leave asv's children to themselves.
            (os.killpg if number % 2 else os.kill)(run.pid, signal.SIGKILL)
            run.wait()
            number += 1
        after = _stored(box)
        assert before.items() <= after.items(), "a result was lost or changed"
        yield {"delay": round(delay, 2), "killed": run.returncode != 0, "results": len(after)}
        if len(after) > commits:
            _check_and_clear(box, slow)
    box.run("asv", *_RUN).check_returncode()
    _check_and_clear(box, slow)


def _stored(box: Sandbox) -> dict[str, str]:
    """The results' texts. Raises if any stored file is not whole."""
    texts = {path.name: path.read_text() for path in (box.root / "results").rglob("*.json")}
    assert all(json.loads(text)["version"] for text in texts.values())
    assert not list((box.root / "results").rglob("*.damaged"))
    return {name: text for name, text in texts.items() if name not in ("machine.json", "benchmarks.json")}


def _check_and_clear(box: Sandbox, slow: set[str]) -> None:
    [branch] = (project := Project.find(box.root)).branches
    [points] = history.load(project).tracks.values()
    assert len(points) == len(branch.commits), "a commit was passed over"
    found = {branch.commits[point.position] for point in points if (point.value or 0) > _FACTOR / 8}
    assert found == slow, "a time is under the wrong commit"
    for path in (box.root / "results").glob("*/*-*.json"):
        path.unlink()


def main(count: int = 100, commits: int = 7, seed: int = 0) -> None:
    """Prints a line of JSON for each run, until `count` were killed. Stops at the first loss."""
    os.environ[LIMIT_VARIABLE] = "0"
    with sandbox() as box:
        for outcome in kills(box, count, commits, seed):
            print(json.dumps(outcome), flush=True)
    print("Nothing was lost")


if __name__ == "__main__":
    typer.run(main)
