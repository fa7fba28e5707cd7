"""`convkit backfill` on unchanged code, with one worker, with two, and beside `asv run`."""

import json
import shutil
from time import monotonic

import typer

from tests.fixtures.sandbox import Sandbox, sandbox


def _alerts(box: Sandbox) -> list[tuple[str, str, float]]:
    worst = (alert["findings"][0] for alert in box.json("regressions")["alerts"])
    return [(finding["series"], finding["state"], finding["ratio"]) for finding in worst]


def main(commits: int = 12, bench: str = "^cpu/", confirm: bool = True) -> None:
    """Prints a line of JSON for each of the three."""
    with sandbox() as box:
        for number in range(commits):
            box.commit(f"Commit {number}")
        for workers in ("1", "2"):
            shutil.rmtree(box.root / "results", ignore_errors=True)
            start = monotonic()
            options = ("--bench", bench, "--workers", workers, "--confirm" if confirm else "--no-confirm")
            box.json("backfill", f"HEAD~{commits}..HEAD", *options)
            seconds = round(monotonic() - start, 1)
            print(json.dumps({"workers": int(workers), "seconds": seconds, "alerts": _alerts(box)}), flush=True)
        box.run("asv", "run", f"HEAD~{commits // 2}..HEAD", "--bench", bench)
        print(json.dumps({"newer half again by asv run": {"alerts": _alerts(box)}}))


if __name__ == "__main__":
    typer.run(main)
