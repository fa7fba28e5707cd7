"""`find_changes` on windows of real noise: 12 convolutions × 100 fresh processes, and on generated noise."""

import json
import math
import random
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import typer
from asv.step_detect import detect_steps

from convkit.track import find_changes

WINDOW = 40
Noise = Callable[[random.Random, int], Iterator[float]]
Detector = Callable[[list[float]], list[int]]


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


def _flips(share: float, size: float, stay: float = 0) -> Noise:
    """A share of the points is higher by `size`. With `stay`, a point keeps the last one's level that often."""

    def noise(r: random.Random, count: int) -> Iterator[float]:
        high = False
        for index in range(count):
            high = high if index and r.random() < stay else r.random() < share
            yield (1 + size * high) * r.lognormvariate(0, 0.01)

    return noise


# Kinds of noise that real histories show, and that the recorded noise lacks.
NOISES: dict[str, Noise] = {
    "30% of points 10% higher": _flips(0.3, 0.1),
    "half of the points 5% higher": _flips(0.5, 0.05),
    "5% of points twice as high": _flips(0.05, 1),
    "runs of about 4 points 15% higher": _flips(0.3, 0.15, stay=0.65),
    "heavy tails": lambda r, count: (math.exp(0.01 * r.gauss(0, 1) / abs(r.gauss(0, 1)) ** 0.7) for _ in range(count)),
    "Gaussian, 2.5%": lambda r, count: (r.lognormvariate(0, 0.025) for _ in range(count)),
}


def _asvs(values: list[float]) -> list[int]:
    steps = pairwise(detect_steps(values))
    return [new[0] for old, new in steps if abs(math.log(new[2] / old[2])) > math.log(1.02)]


def _ours(values: list[float]) -> list[int]:
    return [change.index for change in find_changes(values)]


def generated_rates(name: str, count: int, seed: int = 0, detect: Detector = _ours) -> tuple[float, float]:
    """In 100 points of one of `NOISES`: the share of clean series flagged, and of 20% steps found to within two."""
    r = random.Random(seed)
    flagged = found = 0
    for _ in range(count):
        values, at = list(NOISES[name](r, 100)), r.randint(20, 80)
        flagged += bool(detect(values))
        found += any(abs(index - at) <= 2 for index in detect(values[:at] + [1.2 * value for value in values[at:]]))
    return flagged / count, found / count


def main(count: int = 3000, seed: int = 1, peer: bool = False) -> None:
    """With --peer, asv's detector gets the generated noise too."""
    for name, share in rates(count, seed).items():
        print(f"{name}: {share:.1%}")
    for name in NOISES:
        for label, detect in [("", _ours), (", asv", _asvs)][: 1 + peer]:
            flagged, found = generated_rates(name, count // 10, seed, detect)
            print(f"{name}{label}: {flagged:.1%} flagged, {found:.1%} of steps found")


if __name__ == "__main__":
    typer.run(main)
