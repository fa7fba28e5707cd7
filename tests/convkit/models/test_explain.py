"""`convkit.explain`, `convkit.revert`, and what they say to a wrong argument."""

import pickle
from collections import OrderedDict
from pathlib import Path
from unittest.mock import ANY

import pytest
import torch
from torch import nn

import convkit
from tests.convkit.models.parts import Block, agree, both, layers, modes, network, same, statuses, warm

TABLE = """\
layer    type             status      batch norm    backend    why not more
-------  ---------------  ----------  ------------  ---------  -------------------------------------------
0        Conv2d           folded      1             mkldnn
3        ConvTranspose2d  folded      4             mkldnn
5.conv   Conv2d           frozen                    mkldnn     not folded: its result also goes to add()
6        Conv2d           frozen                    mkldnn     not folded: no batch norm follows it
7        Conv2d           left alone                           convert was not called on it

5 convolution modules: 2 folded, 2 frozen, 1 left alone
"""


def forked(block, x):
    y = block.conv(x)
    return block.norm(y) + y


def words(text):
    return [line.split() for line in text.splitlines() if not line.startswith("-")]


def test_the_table(x, capsys):
    model, _ = warm(nn.Sequential(*network(), Block(forked), nn.Conv2d(4, 3, 1)).eval(), x)
    explanation = convkit.explain(model.append(nn.Conv2d(3, 3, 1)))
    assert words(capsys.readouterr().out) == words(str(explanation)) == words(TABLE)
    assert (explanation[0].name, explanation[0].norm, explanation[0].reason) == ("0", "1", None)
    assert convkit.explain(model, quiet=True) == explanation and not capsys.readouterr().out
    assert str(layers(nn.ReLU())) == "0 convolution modules"


def test_names_stay_text():
    names = ["1e3", "007", "a\nb", "\x1b[31mred", "\u202eab", "é"]
    rows = str(layers(nn.Sequential(OrderedDict((name, nn.Conv1d(1, 1, 1)) for name in names)))).splitlines()[2:-2]
    assert [row.split()[0] for row in rows] == ["1e3", "007", r"a\nb", r"\x1b[31mred", r"\u202eab", "é"]


def test_it_follows_the_last_call(x):
    model, _ = both(Block(), frozen=True)

    def after(call):
        call()
        [layer] = layers(model)
        return layer.status, layer.backend, layer.reason

    infer = torch.no_grad()(lambda: model(x))
    assert after(lambda: None) == ("frozen", None, "no eager call has reached convkit yet")
    # Which backend takes a call without a pack depends on the CPU.
    assert after(lambda: model(x)) == ("frozen", ANY, "not packed: the call took a gradient; use torch.no_grad()")
    assert after(infer) == ("folded", ANY, "not packed: at this size packing pays only with channels_last=True")
    assert layers(model)[0].choice.startswith("torch picks")
    model.conv.channels_last = True
    assert after(infer) == ("folded", "mkldnn", None) and not layers(model)[0].choice
    model.norm.train()
    assert after(infer) == ("frozen", "mkldnn", "not folded: its batch norm is in training mode")
    convkit.convert(model).conv.backend = "thnn"
    assert after(infer) == ("converted", "thnn", "frozen=False")


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_layers_that_are_left_alone():
    model = nn.ModuleList(
        [
            torch.jit.script(nn.Conv2d(1, 1, 1)),
            torch.ao.nn.quantized.Conv2d(1, 1, 1),
            torch.ao.nn.qat.Conv2d(1, 1, 1, qconfig=torch.ao.quantization.get_default_qat_qconfig()),
            nn.modules.conv._ConvNd(1, 1, (1,), (1,), (0,), (1,), False, (0,), 1, True, "zeros"),
        ]
    )
    classes = list(map(type, model))
    assert [(layer.status, layer.reason) for layer in layers(convkit.convert(model, frozen=True))] == [
        ("left alone", "it is TorchScript"),
        *[("left alone", "it is quantized, or set up to be")] * 2,
        ("left alone", "it inherits from none of torch's Conv1d to ConvTranspose3d"),
    ]
    assert list(map(type, model)) == classes


@modes
def test_revert_leaves_no_trace(mode, x):
    ours, torchs = both(nn.Sequential(Block(), *network()).eval(), **mode)
    agree(ours, torchs, x)
    parameters = list(map(id, ours.parameters()))
    assert convkit.revert(ours) is ours
    for module, expected in zip(ours.modules(), torchs.modules(), strict=True):
        assert (type(module), vars(module).keys()) == (type(expected), vars(expected).keys())
    assert list(map(id, ours.parameters())) == parameters
    assert torch.equal(ours(x), torchs(x))


def test_revert_takes_layers_that_were_built_as_convkits_and_lazy_ones(x):
    model = convkit.convert(nn.Sequential(convkit.nn.Conv2d(4, 4, 1, backend="cudnn"), nn.LazyConv2d(4, 1)))
    convkit.revert(model)(x)
    assert list(map(type, model)) == [nn.Conv2d, nn.Conv2d]


def test_a_model_that_the_last_release_pickled_folds_and_reverts():
    stored = torch.load(Path(__file__).parents[2] / "formats" / "frozen_model.pt", weights_only=False)
    model, x = stored["model"], stored["input"]
    with torch.no_grad():
        same(model(x), stored["output"])
        assert statuses(model).count("folded") == sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())
        same(convkit.revert(model)(x), stored["output"])
    assert b"convkit" not in pickle.dumps(model)


def test_a_model_that_the_second_release_pickled_folds_and_leaves_no_global_hook():
    stored = torch.load(Path(__file__).parents[2] / "formats" / "models-2.pt", weights_only=False)
    for model in stored["models"].values():
        with torch.no_grad():
            same(model(stored["input"]), stored["output"])
    model = stored["models"]["frozen"]
    assert statuses(model).count("folded") == sum(isinstance(module, nn.BatchNorm2d) for module in model.modules()) > 0
    assert not nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize("function", ["convert", "explain", "refresh", "revert"])
def test_what_is_no_module_is_refused_by_name(function):
    with pytest.raises(TypeError, match=f"{function} takes a torch.nn.Module, not OrderedDict"):
        getattr(convkit, function)(network().state_dict())
