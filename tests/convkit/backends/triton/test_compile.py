"""Every kernel family compiles for real GPUs. In a process of its own, since this one may be interpreting."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

SCRIPT = """
import json, sys
from convkit.backends.triton import config
from convkit.backends.triton import resources
gpu = getattr(config, sys.argv[1])
print(json.dumps({family: resources.of_family(family, gpu) for family in sys.argv[2:] or resources.FAMILIES}))
"""
PORTABLE = {"gemm", "pack", "reduce", "depthwise", "strips", "toeplitz", "collect", "gradient"}
PORTABLE |= {"rolling", "rolling_gradient"}


def python(script, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment | variables, text=True)


@pytest.mark.parametrize(
    ("gpu", "kernels"),
    [("H100", PORTABLE | {"hopper", "halo", "halo_gradient", "banded", "banded_gradient"}), ("A100", PORTABLE)],
)
@pytest.mark.slow
def test_every_family_compiles_without_spills(gpu, kernels):
    families = json.loads(python(SCRIPT, gpu))
    assert {usage["kernel"] for usage in families.values()} == kernels
    assert {name: usage["spill_bytes"] for name, usage in families.items() if usage["spill_bytes"]} == {}
    assert all(16 <= usage["registers"] <= 255 for usage in families.values())
    # These lay out their shared memory themselves, so Triton counts only a few kilobytes of it.
    assert all(usage["shared_bytes"] > 100_000 for usage in families.values() if usage["kernel"].startswith("halo"))


@pytest.mark.slow
def test_the_gradients_of_a_grouped_fp32_layer_do_not_spill():
    layer = {"x": [32, 256, 28, 28], "w": [256, 8, 3, 3], "groups": 32, "layout": "channels_last", "dtype": "float32"}
    script = "from convkit.backends.triton.resources import of_call\n"
    script += f"print(sum(launch['spill_bytes'] for launch in of_call({layer}, backward=True)))"
    assert int(python(script)) == 0


@pytest.mark.slow
def test_compiled_kernels_are_found_again_in_another_order(tmp_path):
    def cached_after(*families):
        python(SCRIPT, "H100", *families, TRITON_CACHE_DIR=str(tmp_path))
        return set(tmp_path.glob("*/*.cubin"))

    first = cached_after("pack", "depthwise", "pointwise", "dense")
    assert len(first) >= 4 and cached_after("dense", "pointwise", "depthwise", "pack") == first


FUSED = """
import torch
from convkit.backends.access import Access, Border
from convkit.backends.call import FusedCall
from convkit.backends.triton import config, select
from convkit.backends.triton.planning.passes import plan_elementwise
from convkit.backends.triton.runtime.compiler import compile_launch
from convkit.problem import Problem
from convkit.steps import PLAIN, Chain
from convkit.steps.activations import Elu, Mish, Silu
from convkit.steps.normalization import MeasureAndNormalize, Moments, Normalize, NormSums
from convkit.steps.pixel_norm import PixelNorm
from convkit.steps.prelu import Prelu

def plan(x, w, stride, prologue, transposed=False, steps=(), **access):
    options = [(size,) * (len(x) - 2) for size in (stride, 1, 1)]
    problem = Problem(x, w, *options, 1, "float16", True, "channels_last", transposed, (0, 0) * transposed)
    call = FusedCall(problem, torch.device("cuda"), *["channels_last"] * 2, access=Access(keeps=False, **access))
    return select.untuned_plan(call, config.H100, Chain(steps, Moments(True, 4, shifted=True)), prologue)

norm, image = Chain((Normalize(True), Silu())), (1, 128, 512, 512)
for found in (
    plan(image, (128, 128, 3, 3), 1, norm, border=Border.REFLECT),
    plan((8, 32, 32, 32), (32, 32, 3, 3), 2, norm, x_pitch=64, y_pitch=64),
    plan((1, 32, 6, 64, 64), (32, 32, 3, 3, 3), 1, PLAIN, history=2),
    plan(image, (128, 64, 4, 4), 2, PLAIN, True),
    plan_elementwise(image, "float16", Chain(statistics=NormSums(activation=Silu(), rebuilds=True)), config.H100),
    plan((1, 96, 32, 32), (96, 96, 3, 3), 1, Chain((MeasureAndNormalize(Moments(True, 2)),)), steps=(PixelNorm(),)),
    plan_elementwise(image, "float16", Chain((PixelNorm(centred=True), Normalize())), config.H100),
    plan(image, (128, 128, 3, 3), 1, Chain((Prelu(),)), steps=(Elu(), Prelu(), Mish())),
):
    print(*(compile_launch(launch, config.H100).name for launch in found.launches))
"""


@pytest.mark.slow
def test_the_kernels_compile_with_steps_and_slices():
    assert python(FUSED).splitlines() == [
        "halo condense merge",
        "elementwise hopper elementwise merge",
        "halo merge",
        "pack halo condense merge",
        "elementwise merge",
        "small_norm halo elementwise merge",
        "pixel_norm",
        "halo condense merge",
    ]


SHELVED = """
import pathlib, sys, torch
from convkit.backends.triton import config
from convkit.backends.triton.planning.passes import plan_elementwise
from convkit.backends.triton.runtime import compiler, shelf
from convkit.steps import Chain, activations
shelf.folder = pathlib.Path(sys.argv[1])
[launch] = plan_elementwise((2, 8, 9), "float16", Chain((activations.Relu(),)), config.H100).launches
print(compiler.compile_launch(launch, config.H100).cubin.hex())
"""


@pytest.mark.slow
def test_the_backends_kernels_are_found_again_whatever_became_of_tritons_cache(tmp_path):
    def cubin(cache):
        return python(SHELVED, tmp_path / "shelf", TRITON_CACHE_DIR=str(tmp_path / cache))

    assert cubin("first") == cubin("second") and not list(tmp_path.glob("second/*/*.cubin"))
    [kept] = (tmp_path / "shelf").iterdir()
    kept.write_text(kept.read_text()[:100])
    assert cubin("third") and list(tmp_path.glob("third/*/*.cubin"))


PACKED = """
import subprocess, sys, torch, triton
from convkit.backends.triton.runtime import compiler
from convkit.backends.triton import config
from convkit.backends.triton import select
from convkit.describe import describe
x = torch.ones(2, 4, 6, 6).half().contiguous(memory_format=torch.channels_last)
call, _ = describe(2, x, torch.ones(16, 4, 3, 3).half(), None, 1, 1, 1, 1)
[launch] = select.untuned_plan(call, config.H100).launches
open(sys.argv[1], "wb").write(compiler.compile_launch(launch, config.H100).cubin)
subprocess.run([triton.knobs.nvidia.nvdisasm.path, sys.argv[1]])
"""


def test_no_kernel_has_the_packed_addition_that_ptxas_gets_wrong(tmp_path):
    code = python(PACKED, tmp_path / "kernel")
    assert "HGMMA" in code and "VIADD.16x2" not in code


def test_asv_tracks_every_family():
    from benchmarks.kernels import Kernels
    from convkit.backends.triton.resources import FAMILIES

    assert Kernels.params == (tuple(FAMILIES),)
