"""A subclass whose own `forward` ends in torch's convolution runs on convkit."""

import copy
import inspect
import pickle
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

import convkit
from tests.convkit.models.parts import agree, both, layers, modes, operators, same, statuses, used_norm


class Initialised(nn.Conv2d):
    def reset_parameters(self):
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)


class Causal(nn.Conv2d):
    def forward(self, x, frames=2):
        return super().forward(F.pad(x, (0, 0, frames, 0)))


class Chunked(Causal):
    def forward(self, x):
        return torch.cat([super(Chunked, self).forward(chunk) for chunk in x.chunk(2)])


class Unbound(nn.Conv2d):
    def forward(self, x):
        return nn.Conv2d.forward(self, x.flip(2))


class Scaled(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, 2 * self.weight, self.bias)


class OwnConvForward(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x.flip(2), weight, bias)


class Functional(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(F.pad(x, (1, 0)), self.weight, self.bias, stride=[1, 2])


def standardized(x, w):
    return torch.conv2d(input=x, weight=w - w.mean())


class ThroughAFunction(nn.Conv2d):
    def forward(self, x):
        return standardized(x, self.weight)


class Either(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) if x.numel() else F.conv2d(x, self.weight)


class Upsampling(nn.ConvTranspose2d):
    def forward(self, x):
        return F.conv_transpose2d(x, self.weight, self.bias, 2, 1, 1, 1, 2)


class Trimmed(nn.ConvTranspose2d):
    def forward(self, x):
        return nn.ConvTranspose2d.forward(self, x[..., 1:])


class Tied(nn.Conv2d):
    def forward(self, x):
        return F.conv_transpose2d(F.conv2d(x, self.weight, self.bias), self.weight, self.bias)


class Drifting(nn.Conv2d):
    def forward(self, x):
        self.weight.data[0, 1, 1, 1] += 1
        return super().forward(x)


FOLDED = [Initialised, Causal, Unbound, OwnConvForward, Functional, Either, Upsampling, Trimmed]
SUBCLASSES = [*FOLDED, Chunked, Scaled, ThroughAFunction, Tied]


@modes
@pytest.mark.parametrize("cls", SUBCLASSES)
def test_it_gives_torchs_answer_and_keeps_its_class(cls, mode, x):
    ours, torchs = both(nn.Sequential(cls(4, 4, 3), used_norm(nn.BatchNorm2d, 4)).eval(), **mode)
    agree(ours, torchs, x)
    assert statuses(ours) == ["converted" if "frozen" not in mode else "folded" if cls in FOLDED else "frozen"]
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(twin[0], cls) and type(twin[0]) is type(ours[0])
        agree(twin, torchs, x)
    same(*(torch.autograd.grad(model(x).sin().sum(), model[0].weight)[0] for model in (ours, torchs)))
    assert inspect.signature(ours[0].forward) == inspect.signature(torchs[0].forward)
    assert type(convkit.revert(ours)[0]) is cls


@pytest.mark.parametrize("cls", SUBCLASSES)
def test_its_convolution_runs_on_the_backend_that_it_names(cls, x):
    layer = convkit.convert(cls(4, 4, 3))
    layer.backend = "thnn"
    ran = operators(layer, x)
    assert layers(layer)[0].backend == "thnn"
    assert "aten::convolution" not in ran


@pytest.mark.parametrize("cls", [Causal, OwnConvForward, Functional])
def test_it_compiles_exports_and_traces(cls, x):
    torch.compiler.reset()
    ours, torchs = both(cls(4, 4, 3), frozen=True)
    agree(ours, torchs, x)
    agree(torch.compile(ours, backend="eager", fullgraph=True), torchs, x)
    agree(torch.export.export(ours, (x,)).module(), torchs, x)
    agree(torch.fx.symbolic_trace(nn.Sequential(ours)), torchs, x)


class WithNorm(nn.Conv2d):
    def __init__(self, *args):
        super().__init__(*args)
        self.norm, self.tap = used_norm(nn.BatchNorm2d, self.out_channels), False

    def forward(self, x):
        y = F.conv2d(x, self.weight, self.bias)
        return self.norm(y) + (y if self.tap else 0)


def test_a_norm_inside_the_layer(x):
    ours, torchs = both(nn.Sequential(WithNorm(4, 4, 3)).eval(), frozen=True)
    agree(ours, torchs, x)
    assert layers(ours)[0].norm == "0.norm"
    ours[0].tap = torchs[0].tap = True
    agree(ours, torchs, x)


def test_a_forward_that_writes_through_data_is_not_packed():
    ours, torchs = both(Drifting(32, 32, 3), frozen=True, channels_last=True)
    agree(ours, torchs, torch.randn(1, 32, 4, 4))
    assert ".data" in layers(ours)[0].reason


def test_an_error_in_its_forward_ends_the_rerouting(x):
    layer = convkit.convert(Functional(3, 4, 3), channels_last=True)
    with pytest.raises(RuntimeError, match="channels"):
        layer(x)
    assert F.conv2d(x, torch.ones(4, 4, 3, 3)).is_contiguous()


def test_a_conv_forward_that_is_set_on_the_layer_is_called(x):
    ours, torchs = both(nn.Conv2d(4, 4, 3), frozen=True)
    agree(ours, torchs, x)
    for layer in (ours, torchs):
        layer._conv_forward = types.MethodType(lambda self, x, w, bias: F.conv2d(x, -w, bias), layer)
    agree(ours, torchs, x)


def test_lazy_and_parametrized_layers(x):
    model = nn.Sequential(nn.LazyConv2d(4, 1), nn.LazyBatchNorm2d(), parametrizations.weight_norm(Causal(4, 4, 1)))
    assert statuses(convkit.convert(model.eval(), frozen=True)) == ["frozen", "frozen"]
    with torch.no_grad():
        results = [model(x), model(x), model(x)]
    assert statuses(model) == ["folded", "frozen"] and type(model[0]) is convkit.nn.Conv2d
    convkit.revert(model)
    assert (type(model[0]), type(model[2]).__bases__) == (nn.Conv2d, (Causal,))
    for result in results:
        same(result, model(x).detach())
    assert b"convkit." not in pickle.dumps(model[0])


class Named(nn.Conv2d):
    channels_last = "its own meaning"


class Final(nn.Conv2d):
    def __init_subclass__(cls):
        raise TypeError("Final is final")


class LowRank(nn.Conv2d):
    def __init__(self, *args):
        super().__init__(*args)
        self.rank = 16


def test_a_subclass_keeps_its_attributes(x):
    ours, torchs = both(nn.Sequential(Named(4, 4, 1), Final(4, 4, 1), LowRank(4, 4, 1)), channels_last=True)
    agree(ours, torchs, x)
    assert (ours[0].channels_last, ours[2].rank) == ("its own meaning", 16)
    assert [layer.reason for layer in layers(ours)] == [
        "it has an attribute channels_last of its own",
        "its class cannot be subclassed: Final is final",
        "frozen=False",
    ]
