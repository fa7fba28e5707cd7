"""With trained weights in fp16, the backend's error is at most twice Inductor's.

Random weights hide what folding can do to a norm with a tiny variance, or to sums of large activations. Without a GPU,
torch's operators stand in for our kernels, and round where those do. The larger models would take a CPU too long.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config

from convkit.backends import triton
from convkit.backends.call import UnsupportedError
from convkit.compile import backend
from tests.convkit.compile.rewritten import DEVICE
from tests.convkit.compile.test_random_programs import distance

pytestmark = pytest.mark.downloads


def load(name):
    """The model, and an input as smooth as an image."""
    import diffusers
    import transformers

    def image(channels, side):
        return F.interpolate(torch.randn(2, channels, side // 4, side // 4), scale_factor=4, mode="bicubic")

    if name == "resnet-50":
        return transformers.ResNetModel.from_pretrained("microsoft/resnet-50"), [image(3, 64)]
    if name == "ddpm":
        return diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32"), [image(3, 32), torch.tensor([10, 700])]
    return diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").decoder, [5 * image(4, 4)]


def unsupported(*arguments, **keywords):
    raise UnsupportedError("the interpreter is too slow for a whole model")


@pytest.mark.parametrize(
    "name", ["resnet-50", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("ddpm", "sd-vae"))]
)
@config.patch(freezing=True)
@torch.no_grad()
def test_the_error_is_at_most_twice_inductors(name, monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(triton, "prepare_fused", unsupported)
        monkeypatch.setattr(triton, "prepare_elementwise", unsupported)
    model, (x, *others) = load(name)

    def run(dtype, compiler):
        own = copy.deepcopy(model).to(DEVICE).half().to(dtype).eval()
        call = torch.compile(own, backend=compiler) if compiler else own
        result = call(x.to(DEVICE).half().to(dtype), *(other.to(DEVICE) for other in others))
        return (result if isinstance(result, torch.Tensor) else result[0]).double()

    torch.compiler.reset()
    exact = run(torch.float64, None)
    ours, inductors = (distance(run(torch.float16, compiler), exact) for compiler in (backend, "inductor"))
    assert ours <= 2 * inductors
