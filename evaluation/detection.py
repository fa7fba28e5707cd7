"""How often `find_changes` finds a step, and how often it flags noise."""

import math
from itertools import pairwise

import typer
from asv.step_detect import detect_steps

from tests.fixtures.noise import NOISES, generated_rates, ours, rates


def _asvs(values: list[float]) -> list[int]:
    steps = pairwise(detect_steps(values))
    return [new[0] for old, new in steps if abs(math.log(new[2] / old[2])) > math.log(1.02)]


def main(count: int = 3000, seed: int = 1, peer: bool = False) -> None:
    """With --peer, asv's detector gets the generated noise too."""
    for name, share in rates(count, seed).items():
        print(f"{name}: {share:.1%}")
    for name in NOISES:
        for label, detect in [("", ours), (", asv", _asvs)][: 1 + peer]:
            flagged, found = generated_rates(name, count // 10, seed, detect)
            print(f"{name}{label}: {flagged:.1%} flagged, {found:.1%} of steps found")


if __name__ == "__main__":
    typer.run(main)
