"""Slices of wider tensors, borders, histories and the halo kernel's prologue: on the GPU, or simulated."""

import random
from dataclasses import replace
from math import isfinite

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.references import bind
from convkit.backends.access import Access, Border
from convkit.backends.call import FusedCall, UnsupportedError
from convkit.backends.triton.config import H100
from convkit.backends.triton.families import Gemm, Halo, Hopper, Pointwise
from convkit.backends.triton.heuristics import rule
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime.runner import fused_runner
from convkit.steps import PLAIN, Chain
from convkit.steps.activations import Mish, Relu, Sigmoid, Silu
from convkit.steps.affine import Affine
from convkit.steps.normalization import MeasureAndNormalize, Moments, Normalize
from convkit.steps.pixel_norm import PixelNorm
from convkit.steps.prelu import Prelu
from convkit.steps.residual import Residual
from convkit.steps.snake import Snake
from tests.convkit.backends.triton.chains import assert_chain, make_operands
from tests.convkit.backends.triton.device import DEVICE, GPU, execute, needs_hopper, prepare
from tests.convkit.backends.triton.results import REPEATS
from tests.convkit.backends.triton.test_halo import random_layer

ON_GPU = DEVICE == "cuda"
PROLOGUES = [
    Chain((Normalize(True), Silu())),
    Chain((Normalize(), Relu())),
    Chain((Sigmoid(),)),  # it would turn the padding into halves
    Chain((Snake(), Affine(0.5, 1.0))),
    Chain((Prelu(), Mish())),
]
TILES = [(128, 128, False), (64, 32, False), (192, 64, True), (256, 16, False), (128, 96, False)]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


@pytest.fixture(autouse=True)
def _hopper():
    needs_hopper()


def within_wider(tensor, pitch):
    """A copy that is a slice of a tensor with NaN in its other channels, and that tensor."""
    if not pitch:
        return tensor, tensor
    wide = tensor.new_full((len(tensor), *tensor.shape[2:], pitch), torch.nan).movedim(-1, 1)
    return wide[:, 8 : 8 + tensor.size(1)].copy_(tensor), wide


def check(layer, configure, access, prologue=PLAIN, epilogue=PLAIN, dtype="float16"):
    problem, (x, w, bias), call = prepare(layer, "channels_last", dtype)
    call = FusedCall(problem, call.device, "channels_last", "channels_last", access=replace(access, keeps=False))
    g, tolerance = geometry(call, epilogue, prologue), 3e-3 if dtype == "float16" else 2e-2
    run = fused_runner(call, epilogue, prologue, build(g, configure(g), GPU), execute)

    like = x.new_empty(problem.y[0], *problem.y[2:], problem.y[1]).movedim(-1, 1)
    before, after = make_operands(prologue, x), make_operands(epilogue, like)
    operands = before + [within_wider(each, access.operand_pitch)[0] for each in after[: epilogue.tensors]]
    operands += after[epilogue.tensors :] + [x[:, :, : access.history]] * bool(access.history)
    given = within_wider(x[:, :, access.history :], access.x_pitch)[0]

    def results():
        if not access.y_pitch:
            return run(given, w, bias, operands)
        y, wide = within_wider(like, access.y_pitch)
        provided = [y] + [x.new_empty(5, len(x), y.size(1), dtype=torch.float32)] * epilogue.has_statistics
        run(given, w, bias, operands + provided)
        assert wide.isnan().sum() == wide.numel() - y.numel()
        return provided

    found = results()
    assert all(all(map(torch.equal, found, results())) for _ in range(REPEATS))  # a race would show as a difference
    prepared = prologue.reference(x.double(), [each.double() for each in before])[0].to(x.dtype).double()
    if access.border is not Border.CONSTANT:
        sides = [side for side in problem.padding[::-1] for _ in range(2)]
        prepared, problem = (
            F.pad(prepared, sides, access.border.name.lower()),
            replace(problem, padding=(0,) * problem.rank),
        )
    plain = bind(F, problem)(prepared, w.double(), bias.double())
    assert_chain(epilogue, plain, after, found, tolerance)


def halo(tile):
    def configure(g):
        config = Halo.tile(g, *tile).variants(g)[-1]
        while not isfinite(config.microseconds(g, GPU)):
            config = replace(config, depth=config.depth // 2)
        assert config.runs_prologue == bool(g.prologue.steps)
        return config

    return configure


def some_layer(r, tile):
    channels = r.choice([16, 24, 64, 96, 136, 256] if ON_GPU else [16, 24, 40])
    return random_layer(r, channels, r.choice([tile[1], tile[1] + 8]) if ON_GPU else 8, [1])


@pytest.mark.parametrize("seed", range(20 if ON_GPU else 5))
def test_a_prologue_in_the_halo_kernel(seed):
    r, tile = random.Random(seed), TILES[seed % len(TILES)]
    layer = some_layer(r, tile)
    access = Access(x_pitch=r.choice([0, layer["x"][1] + 16]))
    dtype = r.choice(["float16", "bfloat16"]) if ON_GPU else "float16"
    check(layer, halo(tile), access, PROLOGUES[seed % len(PROLOGUES)], dtype=dtype)


def test_a_prologue_before_the_phases_of_a_transposed_layer():
    layer = {"x": [2, 16, 300], "w": [16, 8, 16], "stride": 8, "padding": 4, "transposed": True}
    check(layer, halo((128, 8, False)), Access(), PROLOGUES[3])


@pytest.mark.parametrize("seed", range(18 if ON_GPU else 6))
def test_a_border(seed):
    r, tile = random.Random(seed), TILES[seed % 2]
    layer = some_layer(r, tile)
    layer["padding"] = [min(more + 1, size - 1) for more, size in zip(layer["padding"], layer["x"][2:], strict=True)]
    access = Access(x_pitch=r.choice([0, layer["x"][1] + 16]), border=Border(1 + seed % 3))
    check(layer, halo(tile), access, PROLOGUES[0] if seed // 3 % 2 else PLAIN)


@pytest.mark.parametrize(("frames", "history", "padding", "pitch"), [(1, 2, 0, 0), (4, 2, 0, 0), (2, 1, 1, 48)])
def test_a_history(frames, history, padding, pitch):
    sides = [60, 52] if ON_GPU else [5, 9]
    layer = {"x": [2, 32, history + frames, *sides], "w": [8, 32, 3, 3, 3], "padding": [padding, 1, 1]}
    epilogue = Chain(statistics=Moments(True)) if frames == 4 else PLAIN
    check(layer, halo((128, 8, False)), Access(history=history, x_pitch=pitch), epilogue=epilogue)


PIXEL_NORMS = [
    Chain((PixelNorm(eps=1e-12, to_unit_length=True), Affine(9.0), Normalize(), Silu())),
    Chain((Residual(), PixelNorm(centred=True, eps=0.1), Normalize(), Residual())),
    Chain((Relu(), PixelNorm(eps=0.1)), Moments(True, 4)),
]
WHOLE_TILES = [(128, 96, False), (192, 64, True), (64, 32, False), (128, 192, False), (256, 96, False)]


@pytest.mark.parametrize("seed", range(15 if ON_GPU else 3))
def test_a_norm_over_channels_in_the_halo_kernel(seed):
    r, tile, epilogue = random.Random(seed), WHOLE_TILES[seed % 5], PIXEL_NORMS[seed % 3]
    layer = random_layer(r, r.choice([24, 96]) if ON_GPU else 16, tile[1] - r.choice([0, 8]), [1])
    access = Access(y_pitch=tile[1] + 16) if seed % 2 else Access()
    check(layer, halo(tile), access, PLAIN, epilogue, r.choice(["float16", "bfloat16"]) if ON_GPU else "float16")


def test_a_small_norm_reads_a_slice():
    layer = {"x": [2, 24, 7, 9], "w": [8, 24, 3, 3], "padding": 1}
    prologue = Chain((MeasureAndNormalize(Moments(True, 4, has_weight=True)), Silu()))
    check(layer, lambda g: Gemm.tile(g, GPU, 64, 32), Access(x_pitch=40), prologue)


FAMILIES = {
    "halo": (3, lambda g: Halo.tile(g, 128, 32)),
    "gemm": (3, lambda g: Gemm.tile(g, GPU, 64, 32)),
    "split gemm": (3, lambda g: replace(Gemm.tile(g, GPU, 64, 32), splits=2)),
    "pointwise": (1, lambda g: Pointwise(runs_prologue=bool(g.prologue.steps))),
}
if ON_GPU:
    FAMILIES["hopper"] = (3, lambda g: Hopper.tile(g, GPU, 64, 32))
    FAMILIES["split hopper"] = (3, lambda g: replace(Hopper.tile(g, GPU, 64, 32), splits=2))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prologue", [PLAIN, PROLOGUES[1]], ids=["", "after a prologue"])
def test_slices(family, prologue):
    taps, configure = FAMILIES[family]
    x = [1, 72, 67, 45] if ON_GPU else [1, 24, 7, 9]
    layer = {"x": x, "w": [24, x[1], taps, taps], "padding": taps // 2}
    epilogue = Chain((Affine(0.2), Residual()), Moments(True, 4, has_bias=True, shifted=True))
    if family == "pointwise":
        epilogue = Chain(epilogue.steps)
    check(layer, configure, Access(x[1] + 24, 40, 56), prologue, epilogue)


def planned(layer, prologue=PLAIN, **access):
    call = FusedCall(**vars(prepare(layer, "channels_last")[2]), access=Access(keeps=False, **access))
    g = geometry(call, PLAIN, prologue)
    return [launch.kernel.fn.__name__ for launch in build(g, rule.choose(g, H100), H100).launches]


def test_the_rule_runs_a_prologue_in_the_kernel_only_where_that_pays():
    image = {"x": [1, 128, 256, 256], "w": [128, 128, 3, 3], "padding": 1}
    assert planned(image, PROLOGUES[0]) == ["halo"]
    assert planned(image | {"stride": 2}, PROLOGUES[0]) == ["elementwise", "hopper"]


def test_a_kernel_refuses_what_it_cannot_reach():
    with pytest.raises(UnsupportedError, match="slices"):
        planned({"x": [1, 32, 16, 16], "w": [32, 1, 3, 3], "groups": 32}, x_pitch=64)
    with pytest.raises(UnsupportedError, match="only the halo kernel"):
        planned({"x": [1, 32, 16, 16], "w": [32, 32, 3, 3], "padding": 1, "stride": 2}, border=Border.REFLECT)
