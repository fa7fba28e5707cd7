"""`convkit check` on the GPU series: unchanged code, and then one case slowed by a few percent."""

import json
from collections import Counter
from statistics import median
from time import monotonic

import torch
import typer

import convkit
from convbench.timing.harness import Subject, race
from convbench.timing.references import bind
from convbench.workloads.catalog import tracked
from tests.fixtures.sandbox import CHECKOUT, sandbox


def _calibrate(name: str, percent: float) -> tuple[int, float]:
    """The cycles of a spinning kernel that slow the series by about `percent`, and by how much they do."""
    series = tracked(CHECKOUT)[name]
    ours = bind(convkit, series.problem, backend=series.backend)
    subject = Subject(series.problem, "cuda")

    def slowdown(cycles: int) -> float:
        def slowed(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
            y = ours(x, w, bias)
            torch.cuda._sleep(cycles)
            return y

        old, new = race({"old": subject.prepare(ours, None), "new": subject.prepare(slowed, None)}, 10).values()
        return 100 * (median(new) / median(old) - 1)

    low, high = 0, 2**17
    while high - low > 64:
        middle = (low + high) // 2
        low, high = (middle, high) if slowdown(middle) < percent else (low, middle)
    return high, slowdown(high)


def main(
    unchanged: int = 5, slowed: int = 1, percent: float = 3, series: str = "gpu/convtasnet-pointwise-k1-s1-fp16/triton"
) -> None:
    """Prints a line of JSON for each run."""
    cycles, actual = _calibrate(series, percent) if slowed else (0, 0)
    for changed in [True] * slowed + [False] * unchanged:
        with sandbox() as box:
            if changed:
                box.on_series(series, f"__import__('torch').cuda._sleep({cycles})")
            box.commit("Change")
            start = monotonic()
            verdicts = box.json("check", "HEAD~1", "HEAD", "--bench", "^gpu/")["verdicts"]
        outcome = {
            "slowed_percent": round(actual, 2) if changed else 0,
            "seconds": round(monotonic() - start),
            "counts": Counter(verdict["status"] for verdict in verdicts),
            "not_same": [[v["series"], v["status"], v["ratio"], v["pairs"]] for v in verdicts if v["status"] != "same"],
        }
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    typer.run(main)
