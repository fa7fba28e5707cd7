"""A batch norm is folded where calls show that it may be, and every other call still gives torch's answer."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.dlpack import from_dlpack, to_dlpack

import convkit
from tests.convkit.models.parts import (
    Block,
    agree,
    both,
    devices,
    layers,
    network,
    operators,
    same,
    statuses,
    straight,
    used_norm,
    warm,
    without_gradients,
)


def flow(between=lambda block, y: y, after=lambda block, y, z: z):
    def forward(block, x):
        y = between(block, block.conv(x))
        return after(block, y, block.norm(y))

    return forward


def keep(block, y):
    block.log["pre"] = y
    return y


def assign_data(block, y):
    block.log.setdefault("last", torch.zeros((), device=y.device)).data = y
    return y


def read_through_data(y):
    alias = torch.zeros((), device=y.device)
    alias.data = y
    return alias + 0


def scripted(block, y, z):
    return z + torch.jit.CompilationUnit("def f(y):\n    return y * y\n").f(y)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        return 2 * y


OTHER_FLOWS = {
    "changed": flow(lambda block, y: y * 2),
    "changed in place": flow(lambda block, y: y.mul_(2)),
    "cast": flow(lambda block, y: y.double().float()),
    "viewed": flow(lambda block, y: y[:]),
    "looked at": flow(lambda block, y: y if y.cpu().numpy().sum() < 1e9 else None),
    "kept": flow(keep, lambda block, y, z: z.relu()),
    "kept as another tensor's data": flow(assign_data),
    "read as another tensor's data": flow(after=lambda block, y, z: z + read_through_data(y)),
    "read through DLPack": flow(after=lambda block, y, z: z + from_dlpack(to_dlpack(y))),
    "kept afterwards": flow(after=lambda block, y, z: (keep(block, y), z)[1]),
    "read afterwards": flow(after=lambda block, y, z: z + y),
    "in a list": flow(after=lambda block, y, z: torch.cat([y, z])),
    "by keyword": flow(after=lambda block, y, z: torch.add(z, other=y)),
    "by TorchScript": flow(after=scripted),
    "by a custom function": flow(after=lambda block, y, z: z + Doubling.apply(y)),
    "by a named backend": flow(
        after=lambda block, y, z: (
            z + convkit.conv2d(y, y.new_ones(4, 4, 1, 1), backend="cudnn" if y.is_cuda else "thnn")
        )
    ),
    "normalized twice": flow(after=lambda block, y, z: z + block.norm(y).relu_()),
    "other statistics": lambda block, x: F.batch_norm(block.conv(x), block.norm.running_var, block.norm.running_mean),
    "convolved twice": lambda block, x: straight(block, x) + block.conv(x),
    "returned": lambda block, x: block.conv(x),
}


@without_gradients
@devices
@pytest.mark.parametrize("first", [True, False], ids=["from the start", "later"])
@pytest.mark.parametrize("name", OTHER_FLOWS)
def test_a_result_that_goes_elsewhere(name, first, device, context, x):
    x = x.to(device)
    ours, torchs = both(Block().to(device), frozen=True)
    if not first:
        agree(ours, torchs, x, context)
        assert statuses(ours) == ["folded"]
    ours.flow = torchs.flow = OTHER_FLOWS[name]
    for _ in range(3):
        with context():
            y, expected = ours(x := x + 1), torchs(x)
        assert {type(tensor) for tensor in (y, *ours.log.values())} == {torch.Tensor}
        same(y, expected)
        for kept, pre in zip(ours.log.values(), torchs.log.values(), strict=True):
            same(kept, pre)
        assert statuses(ours) == ["frozen"]


def test_convert_runs_no_forward_and_leaves_the_norm_as_it_was():
    block = Block(lambda block, x: pytest.fail("it ran"))
    before = type(block.norm), list(vars(block.norm))
    convkit.convert(block, frozen=True)
    assert (type(block.norm), list(vars(block.norm))) == before
    assert not block.norm._forward_hooks and not block.norm._forward_pre_hooks


@pytest.mark.parametrize("undo", [convkit.revert, convkit.convert])
def test_only_modules_that_can_fold_get_hooks_and_only_while_they_are_frozen(undo):
    model = convkit.convert(nn.Sequential(Block(), nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU())), frozen=True)
    assert [name for name, module in model.named_modules() if module._forward_hooks] == ["", "0"]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in undo(model).modules())


def test_a_part_that_only_strings_blocks_together_folds_without_hooks(x):
    listed = Block(lambda block, x: block.pair[1](block.pair[0](x)))
    listed.pair = nn.ModuleList([listed._modules.pop("conv"), listed._modules.pop("norm")])
    ours, torchs = warm(nn.Sequential(nn.Sequential(Block(), nn.ReLU(), listed)).eval(), x)
    assert not ours[0]._forward_hooks
    agree(ours[0], torchs[0], x)
    assert "aten::batch_norm" not in operators(ours[0], x)


def test_a_model_whose_forward_hooks_are_cleared_stops_folding(x):
    ours, torchs = warm(Block(flow(keep)), x)
    ours._forward_hooks.clear()
    agree(ours, torchs, x)
    assert type(ours.log["pre"]) is torch.Tensor


def test_an_exception_in_the_model_costs_no_fold(x):
    ours, torchs = warm(Block(), x)
    ours.flow = flow(after=lambda block, y, z: 1 / 0)
    with torch.no_grad(), pytest.raises(ZeroDivisionError):
        ours(x)
    with torch.no_grad():
        assert type(ours.conv(x)) is torch.Tensor
    ours.flow = straight
    agree(ours, torchs, x)
    assert statuses(ours) == ["folded"]


@without_gradients
def test_a_folded_norm_that_loses_its_statistics_and_gets_them_back(context, x):
    ours, torchs = warm(Block(), x, context)
    statistics = torchs.norm.running_mean, torchs.norm.running_var
    for mean, variance in ((None, None), statistics):
        for norm in (ours.norm, torchs.norm):
            norm.running_mean, norm.running_var = mean, variance
        agree(ours, torchs, x, context)
        assert statuses(ours) == ["frozen" if mean is None else "folded"]


@devices
def test_the_first_call_folds_and_gives_the_bits_of_later_ones(device, x):
    model, x = convkit.convert(network().to(device), frozen=True, channels_last=True), x.to(device)
    with torch.no_grad():
        first = model(x)
        assert statuses(model) == ["folded", "folded"]
        assert torch.equal(model(x), first) or x.is_cuda  # cuDNN's transposed kernels may add in any order
    assert "aten::batch_norm" not in operators(model, x)


def test_a_branch_on_autocast(x):
    ours, torchs = warm(Block(flow(lambda block, y: y.float() if torch.is_autocast_enabled("cpu") else y)), x)
    assert statuses(ours) == ["folded"]
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        for _ in range(2):
            torch.testing.assert_close(ours(x), torchs(x), rtol=0.02, atol=0.02)
    agree(ours, torchs, x)


@pytest.mark.parametrize("part", ["conv", "norm"])
@pytest.mark.parametrize("factor", [None, 2])
def test_a_forward_that_is_wrapped_after_convert(part, factor, x):
    ours, torchs = warm(Block(), x)
    for layer in (getattr(ours, part), getattr(torchs, part)):
        layer.forward = lambda x, inner=layer.forward: inner(x) * factor if factor else inner(x)
    agree(ours, torchs, x)


def test_a_layer_that_is_called_alone_does_its_own_work_and_changes_nothing(x):
    ours, torchs = warm(network(), x)
    for part in (0, slice(1), slice(2)):
        with torch.no_grad():
            assert type(ours[part](x)) is torch.Tensor
        agree(ours[part], torchs[part], x)
    assert "aten::batch_norm" not in operators(ours, x)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, unused=None):
        assert x.ndim == 4 and x.shape[1] == x.size(1) == 4
        return self.inner(x)


class NormAndActivation(nn.BatchNorm2d):
    def forward(self, x):
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, False, 0, self.eps).relu_()


@without_gradients
@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.SyncBatchNorm, NormAndActivation])
def test_layers_in_modules_of_their_own_and_other_kinds_of_norm(norm, context, x):
    model = nn.Sequential(Wrapper(nn.Conv2d(4, 4, 1)), nn.Identity(), Wrapper(used_norm(norm, 4))).eval()
    ours, _ = warm(model, x, context)
    assert layers(ours)[0].norm == "2.inner"
    assert "aten::batch_norm" not in operators(ours, x)


def test_a_stem_whose_last_norm_is_the_models(x):
    stem = nn.Sequential(Block(), nn.Conv2d(4, 4, 1))
    ours, torchs = warm(nn.Sequential(stem, used_norm(nn.BatchNorm2d, 4)).eval(), x)
    assert [layer.norm for layer in layers(ours)] == ["0.0.norm", "1"]
    agree(ours[0], torchs[0], x)


def test_a_layer_shared_by_two_blocks_folds_the_norm_of_each(x):
    model = nn.Sequential(Block(), Block()).eval()
    model[1].conv = model[0].conv
    ours, _ = warm(model, x)
    assert "aten::batch_norm" not in operators(ours, x)


@pytest.mark.parametrize("replacement", [nn.Identity, lambda: used_norm(nn.BatchNorm2d, 4).eval()])
def test_a_replaced_norm(replacement, x):
    ours, torchs = warm(Block(), x)
    ours.norm = torchs.norm = replacement()
    agree(ours, torchs, x)


@pytest.mark.parametrize("first", [True, False], ids=["from the start", "later"])
@pytest.mark.parametrize("where", ["after conv", "before norm", "after norm", "everywhere"])
def test_a_hook_sees_torchs_values_and_folding_resumes_without_it(where, first, x):
    ours, torchs = both(Block(), frozen=True) if first else warm(Block(), x)
    seen = []
    for model in (ours, torchs):
        register = {
            "after conv": model.conv.register_forward_hook,
            "before norm": model.norm.register_forward_pre_hook,
            "after norm": model.norm.register_forward_hook,
            "everywhere": nn.modules.module.register_module_forward_hook,
        }[where]
        seen.append(values := [])
        with torch.no_grad(), register(lambda _, inputs, *y, values=values: values.extend([*inputs, *y])):
            model(x), model(x)
    for value, expected in zip(*seen, strict=True):
        same(value, expected)
    agree(ours, torchs, x)
    assert statuses(ours) == ["folded"]


@without_gradients
def test_statistics_that_change_between_the_two_layers(context, x):
    ours, torchs = warm(Block(flow(lambda block, y: (block.norm.running_mean.data.add_(1), y)[1])), x, context)
    agree(ours, torchs, x, context)


def changes_its_input(block, x):
    y = block.conv(x)
    x.add_(1)
    return block.norm(y) + y


@pytest.mark.parametrize("later", [flow(keep), changes_its_input])
def test_a_norm_that_zeroes_its_input_in_inference_mode(later, x):
    block = Block()
    nn.init.zeros_(block.norm.weight)
    ours, torchs = warm(block, x, torch.inference_mode)
    ours.flow = torchs.flow = later
    agree(ours, torchs, x, torch.inference_mode)
    for kept, pre in zip(ours.log.values(), torchs.log.values(), strict=True):
        same(kept, pre)


@without_gradients
def test_a_result_that_cannot_be_had_raises_once_and_says_what_to_do(context, x):
    ours, torchs = warm(nn.Sequential(Block()).eval(), x, context)
    ours[0].flow = torchs[0].flow = changes_its_input
    with context(), pytest.raises(RuntimeError, match=r"convkit .* '0\.conv'.*call the model again.*convkit\.revert"):
        ours(x.clone())
    agree(ours, torchs, x, context)
    warm(Block(changes_its_input), x, context)  # a model that always did so never raises


def overwrites(block, x):
    y = block.conv(x)
    z = block.norm(y).relu_().add_(x)
    if block.keeps:
        block.log["pre"] = y
    return z


@without_gradients
@devices
@pytest.mark.parametrize("warmed_under", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("norm", [nn.BatchNorm2d, NormAndActivation])
def test_a_model_that_overwrites_the_norms_result_and_starts_to_keep_the_layers(norm, warmed_under, context, device, x):
    model, x = nn.Sequential(Block(overwrites), Block(overwrites)), x.to(device)
    for block in model:
        block.norm, block.keeps = used_norm(norm, 4), False
    ours, torchs = warm(model.to(device).eval(), x, warmed_under)
    assert statuses(ours) == ["folded"] * 2
    for block in (*ours, *torchs):
        block.keeps = True
    with context():
        same(ours(x := x + 1), torchs(x))
    for block, expected in zip(ours, torchs, strict=True):
        same(block.log["pre"], expected.log["pre"])


@pytest.mark.parametrize("in_place", [False, True])
def test_inference_mode_copies_only_an_input_that_nothing_else_can_vouch_for(in_place, x):
    model = nn.Sequential(*(part for _ in range(3) for part in (*Block().children(), nn.ReLU(in_place)))).eval()
    ours, _ = warm(model, x, torch.inference_mode)
    with torch.inference_mode():
        assert operators(ours, x.clone(memory_format=torch.channels_last)).count("aten::clone") == in_place


def test_inference_mode_records_no_gradient_of_an_input_that_takes_one(x):
    ours, _ = warm(network(), x, torch.inference_mode)
    with torch.inference_mode():
        assert not ours[:3](x.requires_grad_()).requires_grad and not ours(x).requires_grad
        assert torch.is_inference_mode_enabled() and not torch.is_grad_enabled()


def test_a_result_with_a_weak_reference_and_an_attribute(x):
    def note(block, y):
        y.note, block.reference = "mine", weakref.ref(y) if block.weakly else None
        return keep(block, y)

    for weakly in (False, True):
        ours, torchs = warm(Block(), x)
        for block in (ours, torchs):
            block.flow, block.weakly = flow(note), weakly
        with torch.no_grad():
            same(ours(x), torchs(x))
        assert ours.log["pre"].note == "mine"
        same(ours.log["pre"] + 0, torchs.log["pre"])


def test_a_result_that_only_the_last_turn_of_a_loop_keeps(x):
    def recurrent(block, x):
        for _ in range(4):
            y = block.conv(x)
            x = block.norm(y).relu_()
        return x + y

    ours, _ = warm(Block(recurrent), x, torch.inference_mode)
    assert statuses(ours) == ["frozen"]


def test_norms_that_torch_refuses_or_that_would_overflow(x):
    ours, torchs = warm(Block(), x)
    ours.norm.double(), torchs.norm.double()
    for model in (torchs, ours):
        with torch.no_grad(), pytest.raises(RuntimeError, match=r"dtype|scalar type"):
            model(x)

    block = Block().half()
    nn.init.constant_(block.conv.weight, 1000), nn.init.constant_(block.norm.weight, 1000)
    ours, torchs = both(block, frozen=True)
    with torch.no_grad():
        torch.testing.assert_close(ours(x := 1e-4 * x.half()), torchs(x), rtol=0.01, atol=2)
    assert "not be finite in float16" in layers(ours)[0].reason
