"""A whole video through one of diffusers' decoders on a GPU: eager, and compiled block by block with each backend."""

import copy
import json
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Annotated, Any

import torch
import typer

import convkit
from convtrack.measure.interleave import interleave

# The autoencoder's class, and the shape of a latent.
_MODELS = {
    "wan": ("AutoencoderKLWan", (1, 16, 9, 60, 104)),  # 33 frames of 480 × 832
    "cogvideox": ("AutoencoderKLCogVideoX", (1, 16, 5, 60, 90)),  # 17 frames of 480 × 720
    "hunyuan": ("AutoencoderKLHunyuanVideo", (1, 16, 5, 32, 32)),  # 17 frames of 256 × 256
}


def _seconds(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = perf_counter()
    call()
    torch.cuda.synchronize()
    return perf_counter() - start


def _peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that the call takes beyond what was in use before it."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def _errors(eager: Any, latent: torch.Tensor, calls: Sequence[Callable[[], Any]]) -> list[float]:
    """How far each call's video is from eager torch's in fp32, as a share of its length."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = copy.deepcopy(eager).float().decode(latent.float()).sample
    return [((call().sample - exact).norm() / exact.norm()).item() for call in calls]


@torch.no_grad()
def _compare(name: str) -> dict[str, Any]:
    """Each entry has our backend's figure, Inductor's, and eager torch's."""
    import diffusers

    kind, shape = _MODELS[name]
    torch.manual_seed(0)
    eager = getattr(diffusers, kind)().to("cuda", torch.bfloat16).eval()
    models = [copy.deepcopy(eager), copy.deepcopy(eager), eager]
    for model, backend in zip(models, ("convkit", "inductor"), strict=False):
        convkit.compile_blocks(model.decoder, backend=backend)
    latent = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
    calls = [partial(model.decode, latent) for model in models]
    first = [_seconds(call) for call in calls]
    samples = interleave([partial(_seconds, call) for call in calls], rounds=4)
    peaks = [_peak_bytes(call) / 1e9 for call in calls]
    seconds = [median(taken) for taken in samples]
    return {"first_call_s": first, "seconds": seconds, "peak_gb": peaks, "error": _errors(eager, latent, calls)}


def main(names: Annotated[list[str], typer.Argument(help="wan, cogvideox or hunyuan.")]) -> None:
    """Prints a line of JSON for each model."""
    torch.backends.cudnn.benchmark = True
    for name in names:
        print(json.dumps({"model": name, **_compare(name)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
