"""The options that say where cases run, and how torch is set up for them."""

import re
from dataclasses import dataclass
from typing import Annotated

import torch
import typer

from convkit.backends import triton
from convtrack.errors import TrackError

from ..workloads.catalog import USUAL_SUITES


@dataclass
class Setup:
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: the GPU if there is one.")
    ] = None
    threads: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="N", help="The CPU threads. Default: torch's own number.")
    ] = None
    tf32: Annotated[bool, typer.Option(help="Let float32 use TF32 on a GPU, as torch does.")] = True
    backward: Annotated[bool, typer.Option("--backward", help="Include the backward pass.")] = False

    def apply(self, tune: bool) -> torch.device:
        name = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
            raise TrackError(f"the device must be cpu, cuda or cuda:N, not {name}")
        device = torch.device(name)
        if device.type == "cuda":
            if (device.index or 0) >= torch.cuda.device_count():
                raise TrackError(f"torch sees no GPU {name}")
            torch.cuda.set_device(device := torch.device("cuda", device.index or 0))
        if self.threads:
            torch.set_num_threads(self.threads)
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = self.tf32, tune
        return device


def default_suite(device: torch.device) -> str:
    return USUAL_SUITES["gpu" if device.type == "cuda" else "cpu"]


def require_gpu(device: torch.device) -> None:
    if reason := triton.missing(device):
        raise TrackError(f"this needs the triton backend on a GPU, but {reason}")
