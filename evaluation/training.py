"""A training step of other people's models on a GPU, under our compiler backend and under Inductor."""

import json
from collections.abc import Callable
from statistics import mean, median
from time import perf_counter
from typing import Annotated, Any

import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

from convtrack.measure.interleave import interleave

_BACKENDS = ("inductor", "convkit")
_SAMPLE_SECONDS = 0.08
_CLASSES = 10


def _build(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    """The model with random weights, and the shape of its input."""
    if name == "unet":
        from segmentation_models_pytorch import Unet

        return Unet("resnet34", encoder_weights=None, classes=4), (16, 3, 512, 512)
    if name == "vae-decoder":
        from diffusers import AutoencoderKL

        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
        widths = {"block_out_channels": [128, 256, 512, 512], "layers_per_block": 2, "latent_channels": 16}
        return AutoencoderKL(**blocks, **widths).decoder, (4, 16, 32, 32)
    import timm

    return timm.create_model(name), (128, 3, 224, 224)


class Step:
    """Forward and backward under bf16 autocast, with one backend."""

    def __init__(self, name: str, backend: str, contiguous: bool = False) -> None:
        torch.manual_seed(0)
        model, shape = _build(name)
        self._layout = torch.contiguous_format if contiguous else torch.channels_last
        self.model = model.cuda().to(memory_format=self._layout)  # type: ignore[call-overload]
        for norm in self.model.modules():
            if isinstance(norm, nn.BatchNorm2d) and not norm.weight.any():
                nn.init.constant_(norm.weight, 0.3)  # a block that starts at zero would have no gradient to compare
        self.x, self._parameters = torch.randn(shape).cuda().to(memory_format=self._layout), list(model.parameters())
        self._compiled = torch.compile(self.model, backend=backend, dynamic=False)
        self.first_call = _seconds(self, 1)

    def __call__(self) -> None:
        self._backward(self._forward(self.x).square().mean())

    def error(self) -> float:
        """The distance of the gradients from those of eager torch in fp32, as a share of their size."""
        self()
        found = self._gradients()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            self._backward(self.model(self.x).square().mean())
        return ((found - self._gradients()).norm() / self._gradients().norm()).item()

    def peak_bytes(self) -> int:
        """The most memory in use during a step, weights and gradients included."""
        for parameter in self._parameters:
            parameter.grad = None
        torch.cuda.reset_peak_memory_stats()
        others = torch.cuda.memory_allocated() - sum(parameter.nbytes for parameter in self._parameters)
        self()
        return torch.cuda.max_memory_allocated() - others

    def samplers(self) -> dict[str, Callable[[], float]]:
        """Functions that time a step: as the replay of a CUDA graph, and in a plain Python loop."""
        with torch.cuda.stream(torch.cuda.Stream()):
            _seconds(self, 1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self()
        calls = max(2, round(_SAMPLE_SECONDS / _seconds(graph.replay, 2)))
        return {"device": lambda: _seconds(graph.replay, calls), "loop": lambda: _seconds(self, calls)}

    def learn(self, steps: int, seed: int) -> list[float]:
        """The losses while a classifier learns to tell patterns under noise. It leaves the weights as they were."""
        start = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        torch.manual_seed(0)
        patterns = F.interpolate(torch.randn(_CLASSES, 3, 7, 7, device=self.x.device), self.x.shape[2:])
        optimizer, losses = torch.optim.SGD(self._parameters, lr=0.02, momentum=0.9), []
        torch.manual_seed(seed)
        for _ in range(steps):
            labels = torch.randint(_CLASSES, self.x.shape[:1], device=self.x.device)
            loss = F.cross_entropy(self._forward(torch.randn_like(self.x).add_(patterns[labels], alpha=0.1)), labels)
            self._backward(loss)
            optimizer.step()
            losses.append(loss.detach())
        self.model.load_state_dict(start)
        return torch.stack(losses).tolist()

    def _forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return self._compiled(x).float()

    def _backward(self, loss: Tensor) -> None:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()

    def _gradients(self) -> Tensor:
        return torch.cat([parameter.grad.flatten() for parameter in self._parameters if parameter.grad is not None])


def _seconds(call: Callable[[], Any], count: int) -> float:
    torch.cuda.synchronize()
    start = perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (perf_counter() - start) / count


def _compare(sides: list[Step]) -> dict[str, Any]:
    """Each entry has Inductor's figure, and then ours."""
    found: dict[str, Any] = {"first_call_s": [side.first_call for side in sides]}
    found |= {"error": [side.error() for side in sides], "peak_gb": [side.peak_bytes() / 1e9 for side in sides]}
    samplers = [side.samplers() for side in sides]
    for clock in ("device", "loop"):
        samples = interleave([each[clock] for each in samplers], rounds=6)
        found[f"{clock}_ms"] = [1000 * median(taken) for taken in samples]
    return found


def _compare_learning(sides: list[Step], steps: int) -> dict[str, Any]:
    """How far our losses are from Inductor's on the same batches, and how far Inductor's are on other batches."""
    first, ours, other = sides[0].learn(steps, 1), sides[1].learn(steps, 1), sides[0].learn(steps, 2)
    gaps = {
        name: mean(abs(a - b) for a, b in zip(first, losses, strict=True))
        for name, losses in (("gap_to_ours", ours), ("gap_to_another_seed", other))
    }
    return gaps | {"first_loss": first[0], "last_loss": [mean(losses[-10:]) for losses in (first, ours, other)]}


def main(
    names: Annotated[list[str], typer.Argument(help="unet, vae-decoder, or timm's names.")],
    contiguous: Annotated[bool, typer.Option(help="Leave the model and its input contiguous.")] = False,
    learn: Annotated[int, typer.Option(help="Instead of timing a classifier, train it for this many steps.")] = 0,
) -> None:
    """Prints a line of JSON for each model."""
    torch.backends.cudnn.benchmark = True
    for name in names:
        torch.compiler.reset()
        sides = [Step(name, backend, contiguous) for backend in _BACKENDS]
        print(
            json.dumps({"model": name, **(_compare_learning(sides, learn) if learn else _compare(sides))}), flush=True
        )


if __name__ == "__main__":
    typer.run(main)
