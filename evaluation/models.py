"""Our compiler backend against Inductor on timm's classifiers, with random weights, on a GPU."""

import json
from typing import Annotated

import torch
import typer

from convbench.comparing import speedups
from convbench.workloads import Workload, parse_problem


def main(
    names: Annotated[list[str], typer.Argument(help="timm's names.")],
) -> None:
    """Prints a line of JSON for each model."""
    import timm

    for name in names:
        torch.manual_seed(0)
        model = timm.create_model(name)
        x = [32, *model.pretrained_cfg["input_size"]]
        layer = parse_problem(
            {"x": x, "w": [1, x[1], *[1] * len(x[2:])], "dtype": "float16", "layout": "channels_last"}
        )
        times = speedups.compiled(Workload(f"{name}-gpu", layer), given=model.eval())
        print(json.dumps({"model": name, **times, "speedup": round(times["torch"] / times["backend"], 3)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
