"""`torch.compile(model, backend="convkit")` with the real Inductor."""

import copy
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import config
from torch._inductor.graph import GraphLowering
from torch._inductor.lowering import lowerings
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx

import convkit
from convbench.models.compiled import CompiledModel
from convbench.workloads import catalog, parse_problem
from convkit.backends import triton
from convkit.compile import backend, layer, merging, operators, views
from convkit.compile.spec import Runner, Spec
from convkit.compile.text import parse, write
from convkit.steps import Chain
from convkit.steps.activations import Hardtanh, Relu
from convkit.steps.normalization import Moments
from tests.convkit.compile.rewritten import DEVICE, Model, randn


def decoder(channels=4):
    def forward(m, x):
        x = F.relu(m.norm(m.first(x)))
        x = m.second(F.interpolate(x, scale_factor=2))
        return m.third(F.pad(F.silu(m.group(x)), (1, 1, 2, 0))) + x

    convs = {
        name: nn.Conv2d(channels, channels, 3, padding=int(name != "third")) for name in ("first", "second", "third")
    }
    return Model(forward, **convs, norm=nn.BatchNorm2d(channels), group=nn.GroupNorm(2, channels))


def error(found, exact):
    return ((found.double() - exact).norm() / exact.norm()).item()


@pytest.fixture(autouse=True)
def _fresh(caplog):
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "convkit.compile")


def test_torch_finds_it_by_name_without_an_import():
    code = "import torch._dynamo; print(type(torch._dynamo.lookup_backend('convkit')).__module__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "convkit.compile"


@pytest.mark.slow
@config.patch(freezing=True)
def test_a_converted_model_with_freezing(caplog):
    model, x = decoder(), randn(1, 4, 3, 4)
    exact, settings = copy.deepcopy(model).double(), config.get_config_copy()
    compiled = torch.compile(convkit.convert(model), backend=backend, options={"epilogue_fusion": False})
    with torch.no_grad():
        y = compiled(x)
        assert error(y, exact(x.double())) < (2e-3 if DEVICE == "cuda" else 1e-5) and y.is_contiguous()
    assert "fused: batch norm, relu" in caplog.text and "fused: upsampling" in caplog.text
    assert config.get_config_copy() == settings


def test_an_unknown_option_is_inductors_error():
    with pytest.raises(Exception, match="Unexpected optimization option frezing"):
        torch.compile(decoder(), backend=backend, options={"frezing": True})(randn(1, 4, 3, 4))


@pytest.mark.slow
@config.patch(freezing=True)
def test_freezing_packs_a_weight_only_once(monkeypatch):
    packed, pack = [], triton.pack_weight
    monkeypatch.setattr(triton, "pack_weight", lambda *arguments: packed.append(1) or pack(*arguments))
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    model, x = Model(lambda m, x: m.conv(x).relu(), conv=nn.ConvTranspose2d(4, 16, 4, 2, 1)), randn(1, 4, 3, 4)
    compiled = torch.compile(model, backend=backend)
    with torch.no_grad():
        assert all(error(compiled(x), model(x)) < 2e-3 for _ in range(3))
    assert len(packed) == 1


@pytest.mark.slow
def test_generated_code_calls_our_kernels_without_the_dispatcher(monkeypatch):
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    model, x = Model(lambda m, x: m.conv(x), conv=nn.Conv2d(4, 4, 3)), randn(1, 4, 5, 5)
    y, codes = run_and_get_code(lambda: (y := torch.compile(model, backend=backend)(x), y.sum().backward())[0])
    assert error(y, model(x)) < 2e-3 and error(model.conv.bias.grad, torch.full_like(model.conv.bias, 9)) < 1e-6
    assert "fused_convolution.directly(" in codes[0] and "weight_gradient.directly(" in codes[1]


@pytest.mark.parametrize("runner", Runner)
@pytest.mark.parametrize("rank", [1, 2])
def test_the_operators_are_what_they_tell_the_compiler(rank, runner):
    ones = (1,) * rank
    plan = layer.LayerPlan(Spec(ones, ones, (0,) * rank, ones, (0,) * rank, 1, False), runner, (), False, False, True)
    x, w, bias = (randn(*shape).requires_grad_() for shape in ((2, 3, *[4] * rank), (2, 3, *[2] * rank), (2,)))
    found = torch.library.opcheck(layer.layer, (x, [], w, bias, None, [], 0.0, torch.float32, write(plan)))
    assert set(found.values()) == {"SUCCESS"}


def test_a_spec_travels_as_text_without_quotes():
    spec = Spec((1,), (2,), (0,), (1,), (0,), 1, False, Chain((Hardtanh(-1e-3, torch.inf),), Moments(True, 4, 1e-6)))
    assert parse(text := write(spec)) == spec and not {"'", '"'} & set(text)


def test_an_empty_batch_goes_to_torch():
    spec = Spec((1,), (2,), (0,), (1,), (0,), 1, False, Chain((Relu(),)))
    (y,) = operators.fused_convolution(randn(0, 3, 5), randn(2, 3, 3), None, [], write(spec), None)
    assert y.shape == (0, 2, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"convkit.upsample": False}, "choose from .*convkit.upsampling"), ({"convkit.norms": 0}, "takes True or False")],
)
def test_a_wrong_option_of_ours_is_named(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(decoder(), backend=backend, options=options)(randn(1, 4, 3, 4))


@pytest.mark.slow
def test_explain_says_what_became_of_each_layer_and_what_was_switched_off(large_norms):
    model = decoder()
    model.unused = nn.Conv2d(1, 1, 1)
    torch.nn.utils.parametrizations.weight_norm(model.third)
    compiled = torch.compile(model, backend=backend, options={"convkit.upsampling": False})
    with torch.no_grad():
        compiled(randn(1, 4, 3, 4))
    first, second, third, unused = convkit.explain(compiled, quiet=True)
    assert (first.status, first.backend, first.fused) == ("compiled", "triton", ("batch norm", "relu"))
    assert second.fused == ("statistics of a group norm",)
    assert third.fused == ("padding", "group norm and silu before it", "residual")
    assert unused.status == "left alone" and "no graph was compiled with it" in unused.reason


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
def test_cpp_wrapper(training, caplog):
    if training and DEVICE == "cuda" and torch.__version__ < "2.12":
        pytest.skip("Inductor's own C++ wrapper fails on this model's backward graph")
    model, x = decoder().train(training), randn(2, 4, 3, 4)
    exact = copy.deepcopy(model).double()
    with torch.set_grad_enabled(training), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        y, wanted = torch.compile(model, backend=backend, options={"cpp_wrapper": True})(x), exact(x.double())
        if training:
            (y.square().sum() + wanted.square().sum()).backward()
            assert error(model.first.weight.grad, exact.first.weight.grad) < 1e-4
    assert error(y, wanted) < 1e-4 and "kernel" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_frozen_diffusion_stage_under_inductor(dynamic, monkeypatch):
    """Inductor joins the two linear layers, and allocates the buffer that two of our calls write."""

    def forward(m, x, time):
        skip = m.first(x)
        h = m.second(F.silu(m.norm(m.third(skip) + m.one(time)[:, :, None, None])))
        h = m.fourth(F.silu(m.norm(m.fifth(h) + m.other(time)[:, :, None, None])))
        return m.last(torch.cat([h, skip], 1))

    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    layers = {name: nn.Conv2d(8, 8, 1) for name in ("first", "second", "third", "fourth", "fifth")}
    layers |= {"last": nn.Conv2d(16, 8, 1), "one": nn.Linear(4, 8), "other": nn.Linear(4, 8)}
    model = Model(forward, **layers, norm=nn.GroupNorm(2, 8))
    compiled = torch.compile(model, backend=backend, dynamic=dynamic)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True), torch.backends.mkldnn.flags(enabled=False):
        y, [code] = run_and_get_code(compiled, *(inputs := (randn(2, 8, 3, 4), randn(2, 4))))
        assert error(y, model(*inputs)) < 2e-3 and code.count("fused_convolution_into.directly(") == 2
        assert error(compiled(*(inputs := (randn(3, 8, 5, 2), randn(3, 4)))), model(*inputs)) < 2e-3


@pytest.mark.slow
def test_a_models_floats_are_constants_under_dynamic_shapes(caplog, monkeypatch):
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    layers = {"up": nn.Upsample(scale_factor=2), "conv": nn.Conv2d(4, 4, 3), "leaky": nn.LeakyReLU(0.2)}
    model = Model(lambda m, x: m.leaky(m.conv(m.up(x)) / m.one) * m.gain, **layers)
    model.one, model.gain = 1.0, 0.5
    compiled = torch.compile(model, backend=backend, dynamic=True)
    with torch.no_grad(), caplog.at_level("INFO", "convkit.compile"):
        for model.gain, x in ((0.5, randn(2, 4, 5, 6)), (0.3, randn(3, 4, 7, 5))):
            assert error(compiled(x), model(x)) < 2e-3
    [line] = [record.message for record in caplog.records if record.name == "convkit.compile"]
    assert line.endswith("fused: upsampling, leaky_relu")


@pytest.mark.slow
def test_a_small_copy_does_not_keep_its_whole_source_alive(monkeypatch):
    """Inductor would drop the first copy. Only where the caller could tell does a result stay a view."""

    def forward(m, x):
        y, shared = m.conv(x), m.conv(x.flip(2))
        return y[:, :, -1:].clone(), y.sum(), x[:, :, -1:], shared[:, :, -1:], shared[:, :, -2:]

    monkeypatch.setattr(views, "_MIN_FREED_BYTES", 0)
    model, x = Model(forward, conv=nn.Conv2d(4, 4, 1)), randn(1, 4, 8, 3).contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), config.patch(force_disable_caches=True):
        results = copied, _, of_input, one, two = torch.compile(model, backend=backend)(x)
        torch.testing.assert_close(results, model(x), atol=2e-3, rtol=2e-3)
    assert copied.untyped_storage().nbytes() == copied.nbytes
    assert (of_input.data_ptr(), one.data_ptr()) == (x[:, :, -1:].data_ptr(), two[:, :, -1:].data_ptr())


def test_a_small_copy_is_made_as_soon_as_its_source_exists(monkeypatch):
    def forward(x):
        y = x.sin()
        return y.cos().exp(), y[:1].clone(), y[:7].clone()

    monkeypatch.setattr(views, "_MIN_FREED_BYTES", 0)
    graph = make_fx(forward)(torch.randn(8)).graph
    views.copy_small(graph)
    graph.lint()
    assert [node.name for node in graph.nodes][1:-1] == ["sin", "slice_1", "clone", "cos", "exp", "slice_2", "clone_1"]


@pytest.mark.slow
@torch.no_grad()
def test_a_videos_frames_are_stored_in_one_layout(monkeypatch):
    def forward(m, x):
        x = (x * x + x).relu()
        joined = torch.cat([x[:, :, :1], x[:, :, :1], x], 2)
        return m.conv(joined), joined[:, :, -2:].clone()

    monkeypatch.setattr(triton, "time_saved", lambda *arguments: 1)
    monkeypatch.setattr(triton, "is_expected_to_win", lambda *arguments: True)
    model, x = Model(forward, conv=nn.Conv3d(8, 4, (3, 1, 1))), randn(1, 8, 6, 2, 3)
    with config.patch(realize_opcount_threshold=1):  # as if the frames took many operations to compute
        results, (code,) = run_and_get_code(torch.compile(model, backend=backend), x)
    torch.testing.assert_close(results, model(x), atol=2e-2, rtol=2e-2)
    assert re.findall(r"= empty_strided_\w+\(\(1, 8, 6, 2, 3\), \((.*?)\)", code) == ["288, 1, 48, 24, 8"]


@pytest.mark.slow
def test_an_exported_program_is_fused(caplog, large_norms):
    model, x = decoder(), randn(1, 4, 3, 4)
    with torch.no_grad():
        y = torch.compile(torch.export.export(model, (x,)).module(), backend=backend)(x)
        assert error(y, model.double()(x.double())) < 2e-3
    last = "padding, group norm and silu before it, residual"
    for fused in ("batch norm, relu", "upsampling, statistics of a group norm", last):
        assert f"fused: {fused}" in caplog.text


@pytest.mark.slow
def test_a_graph_that_fails_to_compile_once_rewritten_goes_to_inductor(monkeypatch):
    monkeypatch.setattr(merging, "request_kernels", lambda graph: 1 / 0)
    model, x = decoder().train(), randn(2, 4, 3, 4)
    exact = copy.deepcopy(model).double()
    with (
        config.patch(force_disable_caches=True),
        pytest.warns(RuntimeWarning, match="convkit leaves a graph") as caught,
    ):
        y = torch.compile(model, backend=backend)(x)
    assert error(y, exact(x.double())) < 2e-3 and error(model.norm.running_var, exact.norm.running_var) < 2e-3
    assert len([warning for warning in caught if "convkit" in str(warning.message)]) == 1
    assert {found.backend for found in convkit.explain(model, quiet=True)} == {"inductor"}


@pytest.mark.slow
def test_the_users_own_pass_still_runs():
    seen = []
    options = {"post_grad_custom_post_pass": lambda graph: seen.append(len(graph.nodes))}
    with torch.no_grad():
        torch.compile(decoder(), backend=backend, options=options)(randn(1, 4, 3, 4))
    assert len(seen) == 1


@torch.library.custom_op("test_backend::double", mutates_args=())
def _double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


_double.register_fake(torch.empty_like)


@pytest.mark.slow
def test_inductor_knows_every_operator_before_it_meets_one(monkeypatch):
    """To meet a new one after many layers of ours takes torch 2.11 a time that doubles with each."""
    met, known = [], GraphLowering.call_function

    def call_function(self, target, *arguments):
        met.extend([target in lowerings] * ("convkit." in str(target) or "test_backend." in str(target)))
        return known(self, target, *arguments)

    monkeypatch.setattr(GraphLowering, "call_function", call_function)
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    model = Model(lambda m, x: _double(m.conv(x)), conv=nn.Conv2d(4, 4, 1))
    with config.patch(fx_graph_cache=False), torch.no_grad():
        torch.compile(model, backend=backend)(randn(1, 4, 3, 4))
    assert met == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_norm_that_inductor_applies_stores_no_more_than_under_inductor(dtype, monkeypatch):
    def stored(backend):
        def forward(m, x):
            y = F.silu(m.norm(m.conv(x)))
            return y * y.mean((2, 3), keepdim=True).sigmoid()

        model, sizes = Model(forward, conv=nn.Conv2d(4, 4, 1), norm=nn.BatchNorm2d(4)).train().to(dtype), []
        x = randn(2, 4, 6, 6).to(dtype, memory_format=torch.channels_last)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.shape) or tensor, lambda t: t):
            torch.compile(model, backend=backend)(x)
        return sizes.count(x.shape), convkit.explain(model)

    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    (ours, report), (inductors, _) = stored(backend), stored("inductor")
    assert ours == inductors == 2 and "batch norm" in str(report)


TRAIN_ONCE = """
import torch, convkit.compile
from torch import nn
from torch._dynamo.utils import counters
model = nn.Sequential(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.ReLU(), nn.Conv1d(2, 2, 1)).to("{device}")
torch.compile(model, backend=convkit.compile.backend)(torch.randn(2, 2, 5).to("{device}")).sum().backward()
print(*sorted(name for name in counters["aot_autograd"] if name.startswith("autograd_cache")))
"""


@pytest.mark.slow
def test_a_second_process_reuses_the_caches_unless_our_source_changed(tmp_path):
    def train():
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", TRAIN_ONCE.format(device=DEVICE)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    shutil.copytree(Path(convkit.__file__).parent, tmp_path / "convkit")
    assert "autograd_cache_saved" in train()
    assert train() == ["autograd_cache_hit"]
    with (tmp_path / "convkit" / "compile" / "gradients.py").open("a") as file:
        file.write("# changed\n")
    assert "autograd_cache_miss" in train()


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}, {"dynamic": True}], ids=str)
def test_the_error_is_at_most_twice_inductors(training, options, caplog):
    def answer(model, call, x):
        for _ in range(3):  # the third call replays a CUDA graph
            model.zero_grad()
            with torch.set_grad_enabled(training), torch.autocast("cuda", torch.bfloat16):
                y = call(x)
            if training:
                y.square().mean().backward()
        return [y.detach().clone(), *([model.first.weight.grad.clone()] if training else [])]

    model, x = decoder(64).train(training), randn(2, 64, 40, 56)
    exact, theirs = copy.deepcopy(model).double(), copy.deepcopy(model)
    wanted = answer(exact, exact, x.double())
    inductors = answer(theirs, torch.compile(theirs, **options), x)
    ours = answer(model, torch.compile(model, backend=backend, **options), x)
    assert "our kernel" in caplog.text
    for found, peer, right in zip(ours, inductors, wanted, strict=True):
        assert error(found, right) <= 2 * error(peer, right)


def test_a_benchmarks_model_may_have_parameters_of_several_ranks():
    problem = parse_problem({"x": [1, 96, 2, 4, 4], "w": [96, 96, 3, 3, 3], "padding": 1, "layout": "channels_last"})
    with torch.backends.cudnn.flags():
        model = CompiledModel(catalog.Spec("compiled", "video-blocks-cpu", "convkit", problem, model="video-blocks"))
        assert model.prepare("eager").call(*model.subject.inputs).shape == problem.x


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
def test_max_autotune_times_the_candidates_and_follows_the_result(training, tmp_path, monkeypatch, caplog):
    def answer(call):
        for _ in range(3):  # the third call replays a CUDA graph
            model.zero_grad()
            with torch.set_grad_enabled(training):
                y = call(x)
            if training:
                y.float().square().mean().backward()
        return [y.detach().clone(), *([model.first.weight.grad.clone()] if training else [])]

    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    model, x = decoder(64).train(training).bfloat16(), randn(2, 64, 40, 56).bfloat16()
    wanted = answer(model)
    with config.patch(freezing=not training, force_disable_caches=True):
        found = answer(torch.compile(model, backend=backend, mode="max-autotune"))
        assert all(error(each, exact.double()) < 0.05 for each, exact in zip(found, wanted, strict=True))
        stored = list(tmp_path.glob("tuning/*/*.json"))
        assert stored and "cuDNN was faster" not in caplog.text
        for path in stored:
            path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 1.0}))
        torch.compiler.reset()
        answer(torch.compile(model, backend=backend, mode="max-autotune"))
    assert "cuDNN was faster" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("mode", [None, "max-autotune-no-cudagraphs"])
def test_only_max_autotune_asks_for_the_tuning_of_every_pass(mode, monkeypatch):
    asked = []
    monkeypatch.setattr(triton, "tune", lambda call, *steps, frozen=False: asked.append(call))
    monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3)).to(DEVICE)
    with config.patch(force_disable_caches=True):
        torch.compile(model, backend=backend, mode=mode)(randn(2, 8, 8, 8)).sum().backward()
    passes = {(call.problem.transposed, call.weight_gradient) for call in asked}
    assert passes == {(False, False), (True, False), (False, True)}
    assert {call.deterministic for call in asked} == {mode is None}
