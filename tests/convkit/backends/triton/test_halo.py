"""The two halo kernels on seeded random layers, against fp64: on the GPU, or simulated."""

import random
from dataclasses import replace
from math import isfinite

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

from convbench.timing.accuracy import error, in_float64
from convbench.timing.inputs import make_gradient
from convbench.timing.references import bind, with_backward
from convkit.backends.triton.families import Halo, HaloGradient
from convkit.backends.triton.families.halo import TILES as HALO_TILES
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.plan import build
from tests.convkit.backends.triton.device import DEVICE, GPU, needs_hopper, prepare, runner
from tests.convkit.backends.triton.results import TOLERANCE, assert_right, poisoned, reached

ON_GPU = DEVICE == "cuda"

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


@pytest.fixture(autouse=True)
def _hopper():
    needs_hopper()


def random_layer(r, channels, filters, strides):
    """On a GPU, large enough that blocks take several tiles and their rings go round."""
    rank = r.choice([1, 2, 2, 2, 3])
    kernel = [r.choice(sizes) for sizes in [(1, 2, 3), (1, 2, 3, 3, 3, 5), (1, 3, 3, 3, 4, 7)][-rank:]]
    stride = [r.choice(strides) for _ in kernel]
    dilation = [r.choice([1, 1, 2]) if step == 1 else 1 for step in stride]
    extents = [(40_000,), (150, 150), (6, 60, 60)] if ON_GPU else [(600,), (20, 24), (1, 12, 16)]
    size = [
        d * (k - 1) + s * r.randint(1 + n // 3, n)
        for k, s, d, n in zip(kernel, stride, dilation, extents[rank - 1], strict=True)
    ]
    layer = {"x": [r.randint(1, 5 if ON_GPU else 2), channels, *size], "w": [filters, channels, *kernel]}
    return layer | {"stride": stride, "dilation": dilation, "padding": [r.randint(0, k - 1) for k in kernel]}


def check_forward(layer, layout, dtype, tile, **changes):
    problem, inputs, call = prepare(layer, layout, dtype)
    g = geometry(call)
    config = replace(Halo.tile(g, *tile), **changes)
    while not isfinite(config.microseconds(g, GPU)):
        config = replace(config, depth=config.depth // 2)
    run, conv = runner(call, build(g, config, GPU)), bind(F, problem)
    assert_right(lambda: [run(*inputs)], [conv(*in_float64(inputs))], dtype)
    x, ones = poisoned(inputs.x), torch.ones_like(inputs.w, dtype=torch.float64)
    assert torch.equal(~run(x, *inputs[1:]).isfinite(), reached(lambda x: conv(x, ones, None), x))


@pytest.mark.parametrize("seed", range(3 * len(HALO_TILES)) if ON_GPU else range(0, 3 * len(HALO_TILES), 8))
def test_forward(seed):
    r, tile = random.Random(seed), HALO_TILES[seed % len(HALO_TILES)]
    channels = r.choice([16, 20, 24, 64, 96, 136, 256] if ON_GPU else [16, 24, 40])
    filters = r.choice([tile[1], tile[1] - 5, tile[1] + 8, 3 * tile[1]][: 4 if ON_GPU else 3])
    layer = random_layer(r, channels, filters, [1]) | {"bias": seed % 5 > 0}
    # The interpreter, which runs the packing, is slow, and wrong in bfloat16.
    if ON_GPU and seed % 4 == 3:
        layer |= {"w": [channels, filters, *layer["w"][2:]], "transposed": True}
    layout = r.choice(["channels_last", "channels_last", "contiguous"]) if ON_GPU else "channels_last"
    check_forward(layer, layout, r.choice(list(TOLERANCE)) if ON_GPU else "float16", tile)


@pytest.mark.parametrize(
    ("layer", "layout", "tile"),
    [
        ({"x": [9, 16, 14, 14], "w": [24, 16, 3, 3], "padding": 1}, "channels_last", (224, 64, True)),
        ({"x": [1, 16, 4, 130], "w": [8, 16, 3, 3], "padding": 1}, "contiguous", (256, 8, False)),
        (
            {"x": [1, 16, 9, 20], "w": [16, 8, 3, 2], "padding": [2, 0], "transposed": True},
            "channels_last",
            (128, 8, False),
        ),
        ({"x": [1, 448, 70, 8], "w": [8, 448, 3, 3], "padding": 1}, "channels_last", (64, 8, False)),
    ],
    ids=["wrapped lines", "segments", "transposed", "weights that go round their ring"],
)
def test_forward_arrangements(layer, layout, tile):
    check_forward(layer, layout, "float16", tile)


@pytest.mark.parametrize("seed", range(24 if ON_GPU else 6))
def test_phases(seed):
    r, tile = random.Random(seed), [(128, 64, True), (64, 32, False), (128, 128, False)][seed % 3]
    rank = r.choice([1, 2, 2, 3])
    stride = [1, r.choice([1, 2, 3]), r.choice([2, 2, 4])][-rank:]
    kernel = [step * r.choice([1, 2, 3]) for step in stride[:-1]] + [2 * stride[-1]]
    size = ([(9000,), (70, 90), (3, 30, 40)] if ON_GPU else [(150,), (9, 12), (2, 5, 9)])[rank - 1]
    channels, filters = (r.choice([32, 72, 256]), r.choice([1, 2]) * tile[1] - 8) if ON_GPU else (16, 8)
    layer = {"x": [2, channels, *size], "w": [channels, filters, *kernel], "stride": stride, "transposed": True}
    layer |= {"padding": [r.randrange(k) for k in kernel], "output_padding": [r.randrange(step) for step in stride]}
    if rank == 1:  # eager torch has no channels-last in 1D
        layer = layer | {name: [*layer[name][:-1], 1, layer[name][-1]] for name in ("x", "w", "stride")}
        layer |= {name: [0, *layer[name]] for name in ("padding", "output_padding")}
    check_forward(layer, "channels_last", "float16", tile)


@pytest.mark.parametrize("seed", range(48 if ON_GPU else 6))
def test_thin_volumes(seed):
    """Tiles differ in how many of their planes are padding, which is skipped. Some read nothing else."""
    r, tile = random.Random(seed), [(128, 64, True), (64, 32, False), (128, 96, False)][seed % 3]
    depth, kernel, dilation = r.randint(1, 4), r.choice([2, 3, 3, 5]), r.choice([1, 1, 2])
    span = (kernel - 1) * dilation
    channels, sides = (r.choice([32, 96, 200]), [r.randint(20, 120)] * 2) if ON_GPU else (32, [5, 8])
    layer = {
        "x": [r.randint(2, 3), channels, depth, *sides],
        "w": [tile[1] * r.randint(1, 2) if ON_GPU else 8, channels, kernel, *[(1, 2), (3, 3)][seed % 2]],
        "padding": [r.randint(-(-span // 2), span + 1), 1, 1],
        "dilation": [dilation, 1, 1],
    }
    check_forward(layer, "channels_last", "float16", tile, **{} if ON_GPU else {"depth": 16})


@pytest.mark.parametrize("seed", range(24 if ON_GPU else 4))
def test_clusters_share_their_patches(seed):
    r, tile = random.Random(seed), [(128, 64, True), (128, 96, False), (64, 128, False)][seed % 3]
    channels, filters = (
        r.choice([136, 256, 728]) if ON_GPU else 40,
        r.choice([2, 4, 6] if ON_GPU else [2]) * tile[1] - 8,
    )
    layer = random_layer(r, channels, filters, [1])
    if seed % 2:
        layer |= {"w": [filters, channels, *[1] * len(layer["stride"])], "padding": 0}
    check_forward(layer, "channels_last", "float16", tile, cluster=2, **{} if ON_GPU else {"depth": 16})


@pytest.mark.parametrize("seed", range(48 if ON_GPU else 12))
def test_weight_gradient(seed):
    r = random.Random(seed)
    channels, filters = (
        r.choice([8, 16, 32, 40, 64, 136][: 6 if ON_GPU else 4]),
        r.choice([8, 64, 72, 3, 200][: 5 if ON_GPU else 3]),
    )
    layer = random_layer(r, channels, filters, [1, 1, 2, 3])
    layout = r.choice(["channels_last", "channels_last", "contiguous"]) if ON_GPU else "channels_last"
    dtype = r.choice(["float16", "bfloat16"]) if ON_GPU else "float16"
    problem, inputs, call = prepare(layer, layout, dtype)
    call, dy = call.for_weight_gradient(bias=True), make_gradient(problem, DEVICE)
    exact = with_backward(bind(F, problem), dy)(*in_float64(inputs))[2:]
    x, ones = poisoned(inputs.x), with_backward(bind(F, problem), torch.ones_like(dy))
    infinite = reached(lambda x: ones(x, *in_float64(inputs)[1:])[2], x)

    g = geometry(call)
    configs = [config for tile in HaloGradient.menu(g, GPU) for config in tile.with_splits(g, GPU)]
    # The interpreter takes seconds to add up the splits of all but the smallest weights.
    splits = [3, r.choice(configs).splits] if ON_GPU else [3] * (inputs.w.numel() < 3000)
    for config in (replace(r.choice(configs), splits=n) for n in [1, *splits]):
        run = runner(call, build(g, config, GPU))

        def gradients(x=inputs.x, run=run):
            db = torch.full_like(inputs.bias, torch.nan)
            return run(x, dy, db), db

        assert_right(gradients, exact, dtype)
        assert torch.equal(~gradients(x)[0].isfinite(), infinite), config


@pytest.mark.gpu
def test_the_bias_is_summed_before_its_buffer_is_refilled():
    """Blocks take many short tiles, so the loader waits for the very buffer whose rows a warp read last."""
    layer = {"x": [4, 136, 80, 114], "w": [64, 136, 5, 7], "padding": [3, 0], "stride": [1, 2], "dilation": [2, 1]}
    problem, (x, _, db), call = prepare(layer, "channels_last")
    call, dy = call.for_weight_gradient(bias=True), make_gradient(problem, DEVICE)
    run = runner(call, build(geometry(call), HaloGradient(128, 64, 32, splits=29), GPU))
    exact = dy.double().sum((0, 2, 3))
    for _ in range(500):
        run(x, dy, db)
        assert error(db, exact) < TOLERANCE["float16"]
