"""torch's tools work on a converted model, or say that it must be reverted."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.nn.utils import parametrizations

import convkit
from tests.convkit.models.parts import Block, agree, both, layers, modes, network, same, statuses, used_norm, warm

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*deprecated")


def test_copies_of_a_model_that_has_run_fold_on_their_own(x):
    block = Block()
    parametrizations.weight_norm(block.conv)  # whose class copies a module's attributes itself
    ours, torchs = warm(block, x)
    twin = copy.deepcopy(ours)
    nn.init.zeros_(ours.norm.bias)
    agree(twin, torchs, x)
    assert statuses(twin) == ["folded"]


def test_a_pickle_holds_no_pack(x):
    ours, torchs = warm(network(), x)
    assert len(pickle.dumps(ours)) < len(pickle.dumps(torchs)) + 500
    twin = pickle.loads(pickle.dumps(ours))
    agree(twin, torchs, x)
    assert statuses(twin) == ["folded"] * 2


@modes
def test_compilers_and_tracers(mode, x):
    torch.compiler.reset()
    ours, torchs = both(network(), **mode)
    agree(ours, torchs, x)
    with torch.no_grad():
        tools = [
            torch.compile(ours, backend="aot_eager", fullgraph=True),
            torch.export.export(ours, (x,)).module(),
            torch.fx.symbolic_trace(ours),
            torch.jit.trace(ours, x),
            torch.vmap(lambda sample: ours(sample[None])[0]),
        ]
    for tool in tools:
        agree(tool, torchs, x + 1)
    agree(ours, torchs, x)


def test_strict_export(x):
    ours, torchs = warm(network(), x)
    agree(torch.export.export(ours, (x,), strict=True).module(), torchs, x)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("first", [True, False], ids=["from the start", "later"])
def test_a_compiled_function_may_read_the_results_of_many_layers(first, backend, x):
    torch.compiler.reset()
    add = torch.compile(lambda y, z: y.sin() + z, backend=backend, fullgraph=True)
    model = nn.Sequential(*(Block() for _ in range(10))).eval()
    ours, torchs = both(model, frozen=True) if first else warm(model, x)
    for block in (*ours, *torchs):
        block.flow = lambda block, x: add(y := block.conv(x), block.norm(y))
    agree(ours, torchs, x)
    assert {layer.reason.rpartition("; ")[2] for layer in layers(ours)} == {
        "not folded: its result also goes to a compiled function"
    }


def test_a_norm_whose_call_never_came_compiles_and_reverts(x):
    torch.compiler.reset()
    ours, torchs = warm(Block(), x)
    ours.flow = lambda block, x: block.conv(x)
    with torch.no_grad():
        ours(x)
    ours.flow = torchs.flow
    agree(torch.compile(ours, backend="eager", fullgraph=True), torchs, x)
    assert vars(convkit.revert(ours).norm).keys() == vars(torchs.norm).keys()


def test_a_norm_that_is_compiled_alone(x):
    torch.compiler.reset()
    ours, torchs = warm(Block(), x)
    ours.norm = torch.compile(ours.norm, backend="aot_eager", fullgraph=True)
    agree(ours, torchs, x)


def quantizable():
    layers = nn.Conv2d(4, 4, 3), used_norm(nn.BatchNorm2d, 4), nn.ReLU(), nn.Conv2d(4, 4, 1)
    return nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()


def classes(model):
    return [type(module) for module in model.modules()]


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("qat", [False, True])
def test_fusing_and_eager_quantization_give_what_they_give_without_convkit(qat, frozen, x):
    results = []
    for model in both(quantizable(), frozen=frozen):
        with torch.no_grad():
            model(x)
        model.train(qat).qconfig = (quantization.get_default_qat_qconfig if qat else quantization.get_default_qconfig)()
        fused = (quantization.fuse_modules_qat if qat else quantization.fuse_modules)(model, [["1", "2", "3"]])
        prepared = (quantization.prepare_qat if qat else quantization.prepare)(fused)
        prepared(x)
        quantized = quantization.convert(prepared.eval())
        results.append((classes(prepared), classes(quantized), quantized(x)))
    assert results[0][:2] == results[1][:2]
    same(results[0][2], results[1][2])


def test_quantizing_other_layers_leaves_ours_converted():
    model = quantization.quantize_dynamic(convkit.convert(nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(2, 2))))
    assert statuses(model) == ["converted"] and "quantized" in type(model[1]).__module__


TOOLS_THAT_REFUSE = {
    "script": lambda model, x: torch.jit.script(model),
    "prepare_fx": lambda model, x: quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping(), (x,)),
    "by class": lambda model, x: quantization.quantize_dynamic(
        model, {nn.Conv2d}, mapping={nn.Conv2d: torch.ao.nn.quantized.dynamic.Conv2d}
    ),
}


@pytest.mark.parametrize("name", TOOLS_THAT_REFUSE)
def test_a_tool_that_cannot_work_points_to_revert(name, x):
    model, _ = warm(quantizable(), x)
    with pytest.raises(RuntimeError, match=r"convkit\.revert\(model\)"):
        TOOLS_THAT_REFUSE[name](model, x)
    assert all(layer.status == "left alone" for layer in layers(TOOLS_THAT_REFUSE[name](convkit.revert(model), x)))


def test_fx_does_not_drop_a_named_backend():
    with pytest.raises(convkit.UnsupportedError, match=r"thnn .* convkit\.revert"):
        torch.fx.symbolic_trace(convkit.nn.Conv2d(1, 1, 1, backend="thnn"))
