"""A training step of other people's models on a GPU, under our compiler backend and under Inductor."""

import copy
import json
from dataclasses import replace
from statistics import mean, median
from typing import Annotated, Any

import torch
import torch.nn.functional as F
import typer

from convbench.models.compiled import CompiledModel
from convbench.timing.harness import race
from convbench.workloads.catalog import Spec, compiled_models
from convbench.workloads.problem import CONTIGUOUS

_BACKENDS = ("inductor", "convkit")
_CASES = {"unet": "smp-unet-training-gpu", "vae-decoder": "vae-decoder-training-gpu"}
_CLASSES = 10


def _spec(name: str, contiguous: bool) -> Spec:
    """A tracked case, or one of timm's models in the place of ResNet-50."""
    tracked = {spec.case: spec for spec in compiled_models(every=True)}
    spec = tracked.get(_CASES.get(name, name)) or replace(tracked["resnet50-training-gpu"], model=f"timm/{name}")
    return replace(spec, problem=replace(spec.problem, layout=CONTIGUOUS)) if contiguous else spec


def _compare(model: CompiledModel) -> dict[str, Any]:
    """Each entry has Inductor's figure, and then ours."""
    sides = {backend: model.prepare(backend, checked=False) for backend in _BACKENDS}
    found: dict[str, Any] = {
        "first_call_s": [side.first_call for side in sides.values()],
        "error": [model.error(side.call(*model.subject.inputs)) for side in sides.values()],
        "peak_gb": [model.peak_bytes(side) / 1e9 for side in sides.values()],
    }
    in_loop = {backend: model.in_loop(side) for backend, side in sides.items()}
    for clock, timed in (("device", sides), ("loop", in_loop)):
        found[f"{clock}_ms"] = [1000 * median(samples) for samples in race(timed, rounds=6).values()]
    return found


def _losses(model: CompiledModel, backend: str, steps: int, seed: int) -> list[float]:
    """The losses while a copy of a classifier learns to tell patterns under noise."""
    x, classifier = model.subject.inputs.x, copy.deepcopy(model.model)
    compiled = torch.compile(classifier, backend=backend, dynamic=False)
    torch.manual_seed(0)
    patterns = F.interpolate(torch.randn(_CLASSES, 3, 7, 7, device=x.device), x.shape[2:])
    optimizer, losses = torch.optim.SGD(classifier.parameters(), lr=0.02, momentum=0.9), []
    torch.manual_seed(seed)
    for _ in range(steps):
        labels = torch.randint(_CLASSES, x.shape[:1], device=x.device)
        with torch.autocast(x.device.type, torch.bfloat16):
            scores = compiled(torch.randn_like(x).add_(patterns[labels], alpha=0.1))
        loss = F.cross_entropy(scores.float(), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def _compare_learning(model: CompiledModel, steps: int) -> dict[str, Any]:
    """How far our losses are from Inductor's on the same batches, and how far Inductor's are on other batches."""
    first, ours, other = (
        _losses(model, backend, steps, seed) for backend, seed in (("inductor", 1), ("convkit", 1), ("inductor", 2))
    )
    gaps = {
        name: mean(abs(a - b) for a, b in zip(first, losses, strict=True))
        for name, losses in (("gap_to_ours", ours), ("gap_to_another_seed", other))
    }
    return gaps | {"first_loss": first[0], "last_loss": [mean(losses[-10:]) for losses in (first, ours, other)]}


def main(
    names: Annotated[list[str], typer.Argument(help="unet, vae-decoder, a case of conv.Compiled, or timm's names.")],
    contiguous: Annotated[bool, typer.Option(help="Leave the model and its input contiguous.")] = False,
    learn: Annotated[int, typer.Option(help="Instead of timing a classifier, train it for this many steps.")] = 0,
) -> None:
    """Prints a line of JSON for each model."""
    for name in names:
        model = CompiledModel(_spec(name, contiguous))
        found = _compare_learning(model, learn) if learn else _compare(model)
        print(json.dumps({"model": name, **found}), flush=True)


if __name__ == "__main__":
    typer.run(main)
