"""The untuned choice, planned for real GPUs without one."""

import random
from dataclasses import replace
from itertools import islice

import pytest
import torch

pytest.importorskip("triton")

from convbench.calibration import gpu_cases
from convkit.backends.call import Call
from convkit.backends.triton import resources
from convkit.backends.triton.config import A100, H100
from convkit.backends.triton.heuristics import rule
from convkit.backends.triton.heuristics.against_torch import beats_torch, surely_beats_torch
from convkit.backends.triton.heuristics.candidates import candidates
from convkit.backends.triton.planning.geometry import geometry
from convkit.backends.triton.planning.patches import choose_patch
from convkit.backends.triton.planning.plan import build
from convkit.backends.triton.runtime.compiler import variant
from convkit.backends.triton.select import untuned_plan
from tests.convkit.places import parse_problem

GPUS = pytest.mark.parametrize("gpu", [H100, A100], ids=["h100", "a100"])


def plan(gpu, layout, **layer):
    problem = parse_problem(layer | {"dtype": "float16", "bias": True, "layout": layout})
    return problem, untuned_plan(Call(problem, torch.device("cpu"), layout, layout), gpu)


def planned_geometry(**layer):
    problem = parse_problem({"dtype": "float16", "layout": "channels_last"} | layer)
    return geometry(Call(problem, torch.device("cpu"), problem.layout, problem.layout))


@GPUS
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "groups"),
    [
        (512, 1280, 3, 1),
        (80, 384, 3, 1),
        (64, 64, 7, 1),
        (256, 512, 1, 1),
        (2048, 896, 1, 1),
        (1, 512, 10, 1),
        (64, 64, 31, 64),
        (128, 128, 3, 32),
    ],
)
def test_100_sizes_of_a_layer_compile_at_most_12_kernels(gpu, layout, channels, filters, kernel, groups):
    r = random.Random(0)
    kernels = set()
    for _ in range(100):
        x = [r.choice([1, 2, 7, 32]), channels, kernel + int(2 ** r.uniform(1, 15))]
        _, planned = plan(gpu, layout, x=x, w=[filters, channels // groups, kernel], groups=groups)
        kernels.update(variant(launch, gpu) for launch in planned.launches)
    assert 1 <= len(kernels) <= 12


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    "w", [[3, 128, 3, 3], [32, 16, 5, 5], [64, 12, 5, 5], [64, 64, 3, 3], [96, 96, 3, 3, 3], [1280, 320, 3, 3]], ids=str
)
def test_any_images_through_a_layer_compile_at_most_12_kernels(w, layout):
    r = random.Random(0)
    kernels = set()
    for _ in range(60):
        x = [r.choice([1, 2, 7, 32]), w[1], *(int(2 ** r.uniform(1, 18 / len(w[2:]))) for _ in w[2:])]
        _, planned = plan(H100, layout, x=x, w=w, padding=w[-1] // 2)
        kernels.update(variant(launch, H100) for launch in planned.launches)
    assert "halo" in {kernel.name for kernel in kernels} and len(kernels) <= 12


@GPUS
def test_every_call_has_a_menu_whose_choice_can_be_planned(gpu):
    for case in islice(gpu_cases.draw(0), 1500):
        g = case.task(torch.device("cuda")).geometry
        if gpu.is_hopper or not g.needs_halo:
            assert build(g, rule.choose(g, gpu), gpu).launches


@GPUS
def test_tuning_starts_from_the_untuned_choice(gpu):
    """It keeps only the candidates that pack a frozen weight as the first one does."""
    r = random.Random(0)
    for _ in range(100):
        channels, filters, kernel = r.choice([3, 16, 64, 256]), r.choice([16, 64, 320]), r.choice([1, 3])
        g = planned_geometry(x=[r.choice([1, 8, 64]), channels, 28, 28], w=[filters, channels, kernel, kernel])
        assert candidates(g, gpu)[0] == rule.choose(g, gpu)


def test_packing_a_frozen_weight_does_not_count_against_a_kernel():
    g = planned_geometry(x=[1, 128, 28, 28], w=[128, 4, 3, 3], groups=32, stride=2, padding=1)
    assert not rule.choose(g, H100).pack
    assert rule.choose(replace(g, frozen=True), H100).pack


@pytest.mark.parametrize("filters", [3, 64])
def test_a_weight_gradient_that_packs_both_tensors_keeps_within_the_scratch_bound(filters):
    layer = {"x": [16, 8, 1024, 1024], "w": [filters, 8, 3, 3], "dtype": "float16", "layout": "contiguous"}
    problem = parse_problem(layer)
    call = Call(problem, torch.device("cpu"), "contiguous", "contiguous").for_weight_gradient(bias=True)
    planned = untuned_plan(call, H100)
    assert planned.scratch_bytes <= problem.bytes + 64e6
    assert planned.launches[-1].kernel.__name__ == "sum_gradients"  # the fallback is one block, and would take seconds


@GPUS
@pytest.mark.parametrize(
    "layer",
    [
        {"x": [64, 1, 1024, 1024], "w": [8, 1, 32, 32], "stride": 32},  # padding the channels would quadruple x
        {"x": [16, 9, 2048, 2048], "w": [1, 9, 3, 3], "stride": 4},
        {"x": [1, 4096, 4, 4], "w": [4096, 4096, 3, 3]},
    ],
)
def test_scratch_memory_is_bounded(gpu, layer):
    problem, planned = plan(gpu, "contiguous", **layer)
    assert planned.launches
    assert planned.scratch_bytes <= problem.bytes + 64e6


@pytest.mark.parametrize(("batch", "wide"), [(2, False), (512, True)])
def test_a_batch_that_is_merged_into_one_sample_gets_wide_offsets(batch, wide):
    _, planned = plan(A100, "channels_last", x=[batch, 32, 512, 512], w=[32, 32, 1, 1])
    [launch] = planned.launches
    assert (launch.args["batch"], launch.args["L"].wide) == (1, wide)


@pytest.mark.parametrize(("side", "used"), [(14, 0.85), (17, 0.6), (28, 0.85), (56, 1), (224, 1)])
def test_patches_fit_the_images_of_common_models(side, used):
    g = planned_geometry(x=[64, 64, side, side], w=[64, 64, 3, 3], padding=1)
    assert g.pixels >= used * 224 * choose_patch(g, 224, 1).count(g)


@pytest.mark.parametrize(
    ("layer", "ours"),
    [
        ({"x": [1, 48, 720, 1280], "w": [48, 48, 3, 3]}, True),
        ({"x": [2, 64, 28, 28], "w": [128, 64, 1, 1]}, True),
        ({"x": [64, 2048, 14, 14], "w": [1024, 2048, 1, 1]}, False),
        ({"x": [64, 2048, 14, 14], "w": [4096, 2048, 1, 1], "bias": True}, True),
        ({"x": [64, 24, 128, 128], "w": [96, 24, 3, 3], "stride": 2}, False),
    ],
    ids=["few filters", "a short call", "a long GEMM", "a long GEMM with a bias", "strided rows of 48 bytes"],
)
def test_auto_leaves_to_torch_what_cudnn_does_best(layer, ours):
    g = planned_geometry(**layer)
    assert (surely_beats_torch(g, H100), surely_beats_torch(g, A100)) == (ours, False)


def test_the_input_gradient_of_a_strided_and_dilated_layer_of_small_groups_stays_on_the_rolling_kernel():
    layer = {"x": [32, 512, 28, 28], "w": [512, 16, 3, 3], "groups": 32, "stride": 2, "dilation": 2, "padding": 2}
    problem = parse_problem(layer | {"dtype": "float16", "layout": "channels_last"})
    call = Call(problem, torch.device("cpu"), "channels_last", "channels_last").for_input_gradient()
    assert [launch.kernel.__name__ for launch in untuned_plan(call, H100).launches] == ["rolling"]


@pytest.mark.parametrize(
    ("layer", "family"),
    [
        ({"x": [64, 2, 64, 64], "w": [2, 1, 4, 4], "stride": 4, "transposed": True}, "overlap"),
        ({"x": [32, 64, 56, 56], "w": [64, 3, 7, 7], "stride": 2, "transposed": True}, "overlap"),
        ({"x": [16, 128, 30, 30], "w": [128, 1, 11, 11], "groups": 128, "layout": "contiguous"}, "rolling"),
        ({"x": [64, 64, 34, 34], "w": [64, 1, 7, 7], "groups": 64}, "banded"),
        ({"x": [8, 512, 1000], "w": [512, 1, 31], "padding": 15, "groups": 512, "layout": "contiguous"}, "toeplitz"),
        ({"x": [12, 512, 7, 7], "w": [2048, 512, 1, 1], "layout": "contiguous"}, "hopper"),
    ],
    ids=str,
)
def test_a_layer_gets_the_family_that_is_far_faster_on_it(layer, family):
    assert rule.choose(planned_geometry(**layer), H100).name == family


@GPUS
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (3, 2), (8, 1), (12, 2), (16, 1), (16, 2)])
def test_a_tiny_layer_of_few_channels_is_one_launch(gpu, layout, channels, stride):
    for side in (4, 14, 28):
        _, planned = plan(gpu, layout, x=[1, channels, side, side], w=[16, channels, 3, 3], stride=stride)
        assert len(planned.launches) == 1


def test_the_layers_whose_registers_are_tracked_reach_every_kernel_that_needs_no_steps():
    kernels = {resources.typical_launch(family, H100).kernel.__name__ for family in resources.FAMILIES}
    dense, depthwise = {"halo", "hopper", "gemm", "collect"}, {"rolling", "banded", "strips", "toeplitz", "depthwise"}
    assert kernels >= dense | depthwise | {"gradient", "halo_gradient", "rolling_gradient", "banded_gradient"}


def test_a_small_depthwise_gradient_stays_ours_whichever_family_is_chosen():
    layer = {"x": [2, 256, 7, 7], "w": [256, 1, 7, 7], "groups": 256, "padding": 3}
    problem = parse_problem(layer | {"dtype": "float16", "layout": "channels_last"})
    g = geometry(Call(problem, torch.device("cpu"), "channels_last", "channels_last").for_weight_gradient(bias=True))
    assert rule.choose(g, H100).name == "gradient" and surely_beats_torch(g, H100)


@pytest.mark.parametrize(
    ("x", "kernel", "more", "ours"),
    [
        ([16, 160, 28, 28], 13, {"dilation": 2}, True),
        ([16, 256, 45, 45], 11, {"stride": 2}, True),
        ([16, 176, 28, 28], 21, {"layout": "contiguous"}, True),
        ([16, 464, 14, 14], 21, {"layout": "contiguous", "dilation": 4}, False),
        ([16, 464, 16, 16], 21, {"layout": "contiguous", "dilation": 4}, False),
    ],
    ids=["dilated", "strided", "ragged lines", "mostly padding", "mostly padding, in whole vectors"],
)
def test_a_large_depthwise_filter_is_ours_unless_torch_skips_most_of_it(x, kernel, more, ours):
    padding = kernel // 2 * more.get("dilation", 1)
    layer = {"x": x, "w": [x[1], 1, kernel, kernel], "groups": x[1], "padding": padding, "bias": False}
    g = planned_geometry(**layer, **more, dtype="bfloat16")
    assert surely_beats_torch(g, H100) == ours


def test_a_close_call_is_the_compilers_to_make_but_not_autos():
    g = planned_geometry(x=[16, 256, 32, 32], w=[256, 1, 1, 1], groups=256)
    assert beats_torch(g, H100) and not surely_beats_torch(g, H100)


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "stride", "group"),
    [
        (96, 56, 7, 1, 1),
        (768, 7, 7, 1, 1),
        (96, 112, 3, 2, 1),
        (672, 14, 5, 2, 1),
        (88, 28, 3, 1, 1),
        (256, 28, 3, 1, 8),
    ],
)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_every_pass_of_depthwise_and_grouped_layers_is_ours(channels, side, kernel, stride, group, layout):
    layer = {"x": [128, channels, side, side], "w": [channels, group, kernel, kernel], "groups": channels // group}
    problem = parse_problem(layer | {"stride": stride, "padding": kernel // 2, "dtype": "bfloat16", "layout": layout})
    call = Call(problem, torch.device("cpu"), layout, layout)
    for each in (call, call.for_input_gradient(), call.for_weight_gradient(bias=False)):
        assert untuned_plan(each, H100).launches[0].kernel.__name__.startswith(("rolling", "banded"))
        assert surely_beats_torch(geometry(each), H100)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("kernel", "stride", "group"), [(3, 1, 1), (3, 2, 1), (7, 1, 1), (9, 1, 1), (3, 1, 4), (3, 1, 16)]
)
def test_any_images_through_a_grouped_layer_compile_at_most_12_kernels(kernel, stride, group, layout):
    r = random.Random(0)
    kernels = set()
    for _ in range(100):
        x, w = [r.choice([1, 2, 7, 32]), 64, r.randint(1, 200), r.randint(1, 200)], [64, group, kernel, kernel]
        _, planned = plan(H100, layout, x=x, w=w, groups=64 // group, stride=stride, padding=kernel // 2)
        kernels.update(variant(launch, H100) for launch in planned.launches)
    assert "rolling" in {kernel.name for kernel in kernels} and len(kernels) <= 12


@pytest.mark.parametrize(
    ("channels", "side", "stride", "ours"),
    [(16, 14, 1, False), (16, 56, 1, True), (8, 56, 2, False), (2, 56, 2, True), (24, 14, 1, True), (64, 14, 1, False)],
)
def test_cudnn_keeps_a_grouped_weight_gradient_only_if_it_has_a_kernel_for_it(channels, side, stride, ours):
    layer = {"x": [8, 32 * channels, side, side], "w": [32 * channels, channels, 3, 3], "groups": 32, "padding": 1}
    problem = parse_problem(layer | {"stride": stride, "dtype": "float16", "layout": "channels_last"})
    call = Call(problem, torch.device("cpu"), "channels_last", "channels_last").for_weight_gradient(bias=False)
    assert surely_beats_torch(geometry(call), H100) == ours
