"""Untuned `auto` against tuned torch on a GPU, on random layers of timm's models. It needs timm."""

import json
import random
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from statistics import geometric_mean

import torch
import typer

import convkit
from convbench.comparing import speedups
from convbench.timing.inputs import make_inputs
from convbench.timing.references import bind
from convbench.workloads import Workload
from convbench.workloads.problem import CHANNELS_LAST, CONTIGUOUS, Problem

_LAYERS_OF_A_MODEL = 4
_MAX_BYTES = 10**9
_PLACEMENTS = 4  # where a graph's tensors happen to lie can move its time by 6%


def families(held_out: bool) -> list[str]:
    """A third of timm's families of models are held out: no rule may be fitted to their layers."""
    import timm

    return [name for name in timm.list_modules() if (zlib.crc32(name.encode()) % 3 == 0) == held_out]


def _convolutions(name: str) -> list[Workload]:
    import timm

    try:
        with torch.device("meta"):
            model = timm.create_model(name).eval()
            found = convkit.capture(model, torch.empty(1, *model.pretrained_cfg["input_size"]))
    except (RuntimeError, AssertionError):  # it needs its tensors' values, or another size of input
        return []
    return [Workload(f"{name}.{case.name}", Problem(**vars(case.problem))) for case in found]


def draw(seed: int, held_out: bool = True, each: int = _LAYERS_OF_A_MODEL) -> Iterator[Workload]:
    """Layers of random models, each with a random batch size, half-precision dtype and layout."""
    import timm

    r, names = random.Random(seed), families(held_out)
    while True:
        models = timm.list_models(module=r.choice(names))
        found = _convolutions(r.choice(models)) if models else []
        for case in r.sample(found, min(each, len(found) // 2)):
            x, dtype = (r.choice([1, 8, 32, 64]), *case.problem.x[1:]), r.choice(["float16", "bfloat16"])
            problem = replace(case.problem, x=x, dtype=dtype, layout=r.choice([CONTIGUOUS, CHANNELS_LAST]))
            if problem.bytes < _MAX_BYTES:
                yield replace(case, name=f"{case.name}-{r.getrandbits(16):04x}", problem=problem)


def main(count: int = 200, seed: int = 0) -> None:
    """Prints a line of JSON for each layer, and then their speed-ups."""
    cases, ratios = list(islice(draw(seed), count)), []
    with speedups.tuning(False), convkit.warm_up():
        for case in cases:
            bind(convkit, case.problem)(*make_inputs(case.problem, "cuda"))
    for case in cases:
        runs = [speedups.auto_on_gpu(case) for _ in range(_PLACEMENTS)]
        times = {side: geometric_mean(run[side] for run in runs) for side in runs[0]}
        ratios.append(times["torch"] / times["auto"])
        print(json.dumps(case.as_json() | times), flush=True)
    below = sum(ratio < 0.95 for ratio in ratios)
    print(f"{len(ratios)} layers: mean {geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×, {below} below 0.95×")


if __name__ == "__main__":
    typer.run(main)
