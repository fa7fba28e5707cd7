"""`find_changes` on windows of real noise: 12 convolutions × 100 fresh processes of unchanged code."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import typer

from convkit.track import find_changes

WINDOW = 40


def windows(count: int, seed: int) -> Iterator[tuple[list[float], int]]:
    """Ratios to torch's raw operator, and a place for a step: after point 10, at least 5 before the end."""
    series = [case["ratio"] for case in json.loads((Path(__file__).parent / "data/cpu_noise.json").read_text())]
    r = random.Random(seed)
    for _ in range(count):
        values = r.choice(series)
        start = r.randint(0, len(values) - WINDOW)
        yield values[start : start + WINDOW], r.randint(10, WINDOW - 5)


def rates(count: int, seed: int = 0) -> dict[str, float]:
    """The share of clean windows flagged, of steps found to within a point, and of drifts found."""
    hits = dict.fromkeys(["clean flagged", "3%", "5%", "10%", "drift"], 0)
    for values, at in windows(count, seed):
        hits["clean flagged"] += bool(find_changes(values))
        for percent in (3, 5, 10):
            stepped = values[:at] + [value * (1 + percent / 100) for value in values[at:]]
            hits[f"{percent}%"] += any(abs(c.index - at) <= 1 and c.ratio > 1 for c in find_changes(stepped))
        drifting = [value * 1.005 ** min(20, max(0, i - 10)) for i, value in enumerate(values)]
        hits["drift"] += any(c.ratio > 1 and 10 <= c.index <= 30 for c in find_changes(drifting))
    return {name: n / count for name, n in hits.items()}


def main(count: int = 3000, seed: int = 1) -> None:
    for name, share in rates(count, seed).items():
        print(f"{name}: {share:.1%}")


if __name__ == "__main__":
    typer.run(main)
