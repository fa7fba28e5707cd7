"""`convkit backfill` on unchanged code, with one worker and with two."""

import json
import shutil
from time import monotonic

import typer

from .sandbox import sandbox


def main(commits: int = 12, bench: str = "^cpu/") -> None:
    """Prints a line of JSON for each number of workers."""
    with sandbox() as box:
        for number in range(commits):
            box.commit(f"Commit {number}")
        for workers in ("1", "2"):
            shutil.rmtree(box.root / "results", ignore_errors=True)
            start = monotonic()
            box.json("backfill", f"HEAD~{commits}..HEAD", "--bench", bench, "--workers", workers)
            seconds = round(monotonic() - start, 1)
            alerts = [(alert["state"], alert["findings"][0]["ratio"]) for alert in box.json("regressions")["alerts"]]
            print(json.dumps({"workers": int(workers), "seconds": seconds, "alerts": alerts}), flush=True)


if __name__ == "__main__":
    typer.run(main)
