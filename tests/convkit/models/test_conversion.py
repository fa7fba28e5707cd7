"""`convkit.nn` and `convert`."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import convkit
from convbench import models
from tests.convkit.models.parts import both, devices, modes, network, operators, same

pytestmark = pytest.mark.filterwarnings("ignore:Using padding", "ignore:.*weight_norm. is deprecated")


@modes
@devices
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [1, "same"])
def test_every_padding_mode(mode, device, rank, padding_mode, padding):
    layer = getattr(nn, f"Conv{rank}d")(4, 32, 2, padding=padding, padding_mode=padding_mode, device=device)
    ours, torchs = both(layer, **mode)
    x = torch.randn(2, 4, *[3] * rank, device=device)
    with torch.no_grad():
        same(ours(x), torchs(x))
        same(ours(x[0]), torchs(x[0]))
        assert ours(x).is_contiguous() == (rank == 1 or "channels_last" not in mode)


@modes
@devices
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_modules_take_an_output_size(mode, device, rank):
    ours, torchs = both(getattr(nn, f"ConvTranspose{rank}d")(8, 16, 3, 2, groups=2, device=device), **mode)
    x = torch.randn(1, 8, *[2] * rank, device=device)
    with torch.no_grad():
        for size in (5, 6):
            same(ours(x, output_size=[size] * rank), torchs(x, output_size=[size] * rank))


def test_a_module_takes_a_backend():
    layer = convkit.nn.Conv1d(2, 3, 1, bias=False, backend="cudnn")
    assert isinstance(layer, nn.Conv1d) and repr(layer).endswith("bias=False, backend='cudnn')")
    with pytest.raises(convkit.UnsupportedError, match="cudnn"):
        layer(torch.ones(1, 2, 3))
    with pytest.raises(ValueError, match="unknown backend"):
        convkit.nn.ConvTranspose2d(1, 1, 1, backend="mkl")


@modes
def test_parameters_state_and_hooks_are_kept(mode):
    model, seen = network(), []
    model[0].register_forward_hook(lambda module, inputs, y: seen.append(y.clone()))
    parameters, state, x = list(model.parameters()), model.state_dict(), torch.randn(1, 4, 6, 6)
    with torch.no_grad():
        expected = model(x)
        assert convkit.convert(model, **mode) is model
        same(model(x), expected)
    assert type(model[0]) is convkit.nn.Conv2d
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0, check_stride=True)
    same(seen[1], seen[0])


@modes
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, parametrizations.weight_norm])
def test_weight_norm(mode, norm):
    torchs, ours, x = norm(nn.Conv1d(4, 64, 3)), norm(nn.Conv1d(4, 64, 3)), torch.randn(1, 4, 6)
    assert isinstance(convkit.convert(ours, **mode), convkit.nn.Conv1d)
    with torch.no_grad():
        ours(x)
        for mine, theirs in zip(ours.parameters(), torchs.parameters(), strict=True):
            mine.copy_(theirs)
        same(ours(x), torchs(x))
        if parametrize.is_parametrized(ours):
            parametrize.remove_parametrizations(ours, "weight")
            assert type(ours) is convkit.nn.Conv1d
            same(ours(x), torchs(x))


@modes
@devices
def test_copies_moves_and_new_weights(mode, device):
    ours, torchs = both(network(), **mode)
    x = torch.randn(2, 4, 6, 6)
    with torch.no_grad():
        ours(x)
        torch.save(ours, file := io.BytesIO())
        for twin in (copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
            same(twin(x), torchs(x))
        for assign in (False, True):
            torchs = network()
            ours.load_state_dict(torchs.state_dict(), assign=assign)
            same(ours(x), torchs(x))
        torchs = copy.deepcopy(torchs)
        for target in (torch.float64, torch.float32, device):
            x = x.to(target)
            same(ours.to(target)(x), torchs.to(target)(x))
        for model in (ours, torchs):
            model[1].running_mean.add_(1)
        same(ours(x), torchs(x))
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(ours(x), torchs(x), rtol=0.05, atol=0.1)


def test_frozen_packs_once_and_folds_batch_norms():
    model, x = convkit.convert(network(), frozen=True, channels_last=True), torch.randn(1, 4, 6, 6)
    assert sum("_reorder_convolution" in name for name in operators(model, x)) == 2
    for later in (x, torch.randn(3, 4, 5, 7)):
        assert not [name for name in operators(model, later) if "reorder" in name or "batch_norm" in name]


@modes
@devices
def test_training_follows_the_same_loss_curve(mode, device):
    x, curves = 3 * torch.randn(4, 4, 6, 6, device=device), []
    for model in both(network().to(device), **mode):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.2), []
        for step in range(20):
            with torch.no_grad():
                losses.append(model.eval()(x).square().mean())
            model.train(step % 2 == 0).zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        curves.append(torch.stack(losses))
    assert curves[0][-1] < 0.8 * curves[0][0]
    same(*curves)


@devices
@pytest.mark.parametrize("name", ["resnet50", "resnext50"])
def test_whole_models_in_inference_mode(name, device):
    ours, torchs = both(models.build(name).to(device), frozen=True, channels_last=True)
    x = torch.randn(1, 3, 64, 64, device=device)
    with torch.inference_mode():
        same(ours(x), torchs(x))
