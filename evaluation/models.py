"""Our compiler backend against Inductor on other people's models, with random weights, on a GPU."""

import json
from typing import Annotated, Any

import torch
import typer
from torch import Tensor, nn

from convbench.comparing import speedups
from convbench.workloads import Workload, parse_problem


class _WanDecoder(nn.Module):
    def __init__(self, autoencoder: Any) -> None:
        super().__init__()
        self.decoder = autoencoder.decoder

    def forward(self, latent: Tensor) -> Tensor:
        return self.decoder(latent, feat_cache=[None] * 64, feat_idx=[0], first_chunk=True)


def _build(name: str) -> tuple[nn.Module, list[int], str]:
    """The model, and the shape and dtype of its input."""
    if name == "AutoencoderKL":
        from diffusers import AutoencoderKL

        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
        autoencoder = AutoencoderKL(**blocks, block_out_channels=[128, 256, 512, 512], layers_per_block=2)
        return autoencoder.decoder, [1, 4, 64, 64], "bfloat16"
    if name == "AutoencoderKLWan":
        from diffusers import AutoencoderKLWan

        return _WanDecoder(AutoencoderKLWan()), [1, 16, 1, 60, 104], "bfloat16"
    import timm

    model = timm.create_model(name)
    return model, [32, *model.pretrained_cfg["input_size"]], "float16"


def main(
    names: Annotated[
        list[str], typer.Argument(help="AutoencoderKL or AutoencoderKLWan of diffusers, or timm's names.")
    ],
) -> None:
    """Prints a line of JSON for each model."""
    for name in names:
        torch.manual_seed(0)
        model, x, dtype = _build(name)
        layer = parse_problem({"x": x, "w": [1, x[1], *[1] * len(x[2:])], "dtype": dtype, "layout": "channels_last"})
        times = speedups.compiled(Workload(f"{name}-gpu", layer), given=model.eval())
        print(json.dumps({"model": name, **times, "speedup": round(times["torch"] / times["backend"], 3)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
