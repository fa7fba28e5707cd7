"""A frozen layer never runs on weights that are out of date."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import convkit
from convkit.frozen import watch
from tests.convkit.models.parts import Adapter, Block, agree, both, devices, layers, operators, same, statuses, warm

WIDE = 32  # its weight is too large to be compared whole


def hidden_write(block):
    """To one value that is not sampled, in a way that raises no version."""
    block.conv.weight.data[0, 1, 1, 1] += 5


def packs(model, x):
    return sum("_reorder_convolution" in name for name in operators(model, x))


def step_fused(block):
    optimizer = torch.optim.AdamW([block.conv.weight], lr=1, weight_decay=0, fused=True)
    block.conv.weight.grad = torch.zeros_like(block.conv.weight)
    block.conv.weight.grad[0, 1, 1, 1] = 1
    optimizer.step()


def take_a_gradient(block):
    with torch.enable_grad():
        block(block.conv.weight.new_ones(1, WIDE, 2, 2)).sum().backward()
    hidden_write(block)


def train_the_norm_alone(block):
    block.norm.train()(torch.arange(WIDE * 8.0, device=block.norm.weight.device).view(2, WIDE, 2, 2))
    block.norm.eval()


def swap_axes(block):
    block.conv.weight.data = block.conv.weight.data.transpose(2, 3)


CHANGES = {
    "in place": lambda block: block.conv.weight[0, 1, 1, 1].add_(5),
    "through state_dict": lambda block: block.state_dict()["norm.running_mean"].add_(1),
    "a fused step": step_fused,
    "a gradient": take_a_gradient,
    "eval": lambda block: (hidden_write(block), block.eval()),
    "train": lambda block: (hidden_write(block), block.conv.train()),
    "refresh": lambda block: (hidden_write(block), convkit.refresh(block)),
    "new data": lambda block: setattr(block.conv.weight, "data", 2 * block.conv.weight.data),
    "a view of the data": swap_axes,
    "a new parameter": lambda block: setattr(block.norm, "bias", nn.Parameter(2 * block.norm.bias)),
    "no bias": lambda block: setattr(block.conv, "bias", None),
    "eps": lambda block: setattr(block.norm, "eps", 1.0),
    "padding": lambda block: setattr(block.conv, "padding", [2, 0]),
    "a norm trained alone": train_the_norm_alone,
}
CHANGES_ON_THE_CPU = {
    "all of the data": lambda block: block.conv.weight.data.mul_(2),
    "one value of the bias": lambda block: block.conv.bias.data[17].add_(1),
    "one value of the norm": lambda block: block.norm.weight.detach().numpy().put(17, 0),
    "statistics": lambda block: F.batch_norm(
        torch.arange(WIDE * 2.0).view(2, WIDE), block.norm.running_mean, block.norm.running_var, training=True
    ),
    "shared memory": lambda block: [tensor.share_memory_().data.mul_(2) for tensor in block.parameters()],
}


def check_change(change, device, context=torch.no_grad, built_under=torch.no_grad):
    x = torch.randn(1, WIDE, 4, 4, device=device)
    with built_under():
        ours, torchs = warm(Block(channels=WIDE).to(device), x, context)
    with context():
        before = torchs(x)
        change(ours), change(torchs)
        assert before.shape != torchs(x).shape or (before - torchs(x)).abs().max() > 0.03
    agree(ours, torchs, x, context)
    assert statuses(ours) == ["folded"]


@devices
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name, device):
    check_change(CHANGES[name], device)


@pytest.mark.parametrize("name", CHANGES_ON_THE_CPU)
def test_changed_values_are_noticed_on_the_cpu(name):
    check_change(CHANGES_ON_THE_CPU[name], "cpu", torch.inference_mode)


@devices
@pytest.mark.parametrize("name", ["in place", "through state_dict"])
def test_a_model_that_was_built_in_inference_mode(name, device):
    check_change(CHANGES[name], device, torch.inference_mode, built_under=torch.inference_mode)


def test_a_write_to_all_of_a_weight_that_is_nearly_all_zeros():
    x, block = torch.randn(1, WIDE, 4, 4), Block(channels=WIDE)
    nn.init.zeros_(block.conv.weight).data[5, 6, 1, 1] = 1
    ours, torchs = warm(block, x)
    for model in (ours, torchs):
        model.conv.weight.data.mul_(2)
    agree(ours, torchs, x)


def test_pruning_a_twentieth_of_a_weight_through_data():
    x = torch.randn(1, WIDE, 4, 4)
    ours, torchs = warm(Block(channels=WIDE), x)
    for _ in range(20):
        mask = torch.rand_like(torchs.conv.weight) > 0.05
        for model in (ours, torchs):
            model.conv.weight.data.mul_(mask)
        agree(ours, torchs, x)


def test_only_a_change_makes_it_pack_again():
    x = torch.randn(1, WIDE, 4, 4)
    ours, _ = warm(Block(channels=WIDE).requires_grad_(False), x)
    other = nn.Parameter(torch.ones(1))
    other.grad = torch.ones(1)
    torch.optim.SGD([other, *ours.parameters()]).step()
    ours(x.clone().requires_grad_()).sum().backward()
    hidden_write(ours)
    assert packs(ours, x) == 0
    assert packs(convkit.refresh(ours), x) == 1


def test_a_parametrization_that_is_switched_off(x):
    block = Block()
    parametrize.register_parametrization(block.conv, "weight", Adapter(block.conv.weight))
    ours, torchs = warm(block, x)
    for model in (ours, torchs):
        model.conv.parametrizations.weight[0].enabled = False
    agree(ours, torchs, x)
    assert layers(ours)[0].reason == "not packed: Adapter computes its weight"


REPARAMETRIZATIONS = {
    "weight norm": parametrizations.weight_norm,
    "the old weight norm": nn.utils.weight_norm,
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


def halve(layer, inputs):
    layer.weight = layer.weight * layer.factor


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("name", REPARAMETRIZATIONS)
def test_torchs_reparametrizations_are_packed_until_another_joins_them(name, x):
    ours, torchs = both(Block(), frozen=True, channels_last=True)
    for model in (ours, torchs):
        REPARAMETRIZATIONS[name](model.conv)
    agree(ours, torchs, x)
    assert statuses(ours) == ["folded"] and packs(ours, x) == 0
    for model in (ours, torchs):
        for parameter in model.conv.parameters():
            parameter.data.add_(1)
    agree(ours, torchs, x)
    for factor in (0.5, 2):
        for model in (ours, torchs):
            model.conv.factor = factor
            if factor == 0.5 and name == "weight norm":
                parametrize.register_parametrization(model.conv, "weight", nn.Tanh())
            elif factor == 0.5:
                model.conv.register_forward_pre_hook(halve)
        agree(ours, torchs, x)


def test_functional_call(x):
    ours, torchs = warm(Block(), x)
    state = Block().state_dict()
    with torch.no_grad():
        same(*(torch.func.functional_call(model, state, x) for model in (ours, torchs)))
    agree(ours, torchs, x)


@pytest.fixture
def process_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_what_a_gpu_compares_after_a_collective(process_group):
    """CPU tensors stand in for a GPU's here, and their values are not otherwise looked at."""
    dist.broadcast(torch.ones(1), 0)
    tensors, device = [torch.ones(64, 64), torch.tensor(3), torch.ones(2000).half()], torch.device("cpu")
    watched = watch.Watch([])
    watched.device, watched.heads = device, list(map(watch._head, tensors))
    watched.head_values = torch.cat(watched.heads)
    assert watched.is_unchanged([])
    tensors[2][-1] = 0
    assert watched.is_unchanged([])
    dist.broadcast(tensors[2], 0)
    assert not watched.is_unchanged([])


@pytest.mark.gpu
def test_a_collective_on_a_gpu(process_group):
    def receive(block):
        block.norm.running_mean.data.add_(1)  # what another rank would have sent
        dist.broadcast(block.norm.running_mean, 0)

    for _ in range(2):  # as the first collective of all, and as a later one
        check_change(receive, "cuda")


TWO_RANKS = """
import copy, os, sys, torch, torch.distributed as dist, convkit
from torch.distributed.fsdp import fully_shard
from tests.convkit.models.parts import Block, agree, both, layers, statuses

rank = int(os.fork() == 0)
torch.set_num_threads(1)
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
torch.manual_seed(rank)
x = torch.randn(2, 32, 4, 4)
ours, torchs = both(Block(channels=32), frozen=True, channels_last=True)
agree(ours, torchs, x)
for model in (ours, torchs):
    dist.broadcast(model.norm.running_var, 0)
agree(ours, torchs, x)

wrapped = [torch.nn.parallel.DistributedDataParallel(model) for model in (ours, torchs)]
agree(*wrapped, x)
for training in (True, False):
    for model in wrapped:
        model.train(training).zero_grad()
        model(x).sin().sum().backward()
        torch.optim.SGD(model.parameters(), 0.01, fused=True).step()
    agree(*(model.eval() for model in wrapped), x)
assert statuses(ours) == ["folded"]

sharded = fully_shard(copy.deepcopy(ours), mesh=dist.init_device_mesh("cpu", (2,)))
agree(sharded, torchs, x)
assert "FSDP" in layers(sharded)[0].reason
dist.barrier()
os._exit(0 if rank else os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_broadcasts_ddp_and_fsdp_on_two_ranks(tmp_path, pytestconfig):
    subprocess.run([sys.executable, "-c", TWO_RANKS, tmp_path / "store"], cwd=pytestconfig.rootpath, check=True)


@pytest.mark.gpu
@pytest.mark.parametrize("drop", [convkit.refresh, convkit.revert, nn.Module.eval])
def test_a_pack_that_a_graph_has_captured_stays_alive(drop):
    x = torch.randn(2, WIDE, 8, 8, device="cuda").half()
    ours, torchs = warm(Block(channels=WIDE).cuda().half(), x)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.graph(graph):
            y = ours(x)
        assert statuses(ours) == ["folded"]
        drop(ours)
        sizes = [tensor.shape for tensor in ours.parameters()]
        clutter = [x.new_full(size, torch.nan) for size in sizes * 50]  # takes any memory that the pack gave up
        x.normal_()
        graph.replay()
        same(y, torchs(x))
    assert all(tensor.isnan().all() for tensor in clutter)


@pytest.mark.gpu
def test_a_graph_that_is_captured_before_the_first_call():
    x = torch.randn(2, WIDE, 8, 8, device="cuda").half()
    ours, torchs = both(Block(channels=WIDE).cuda().half(), frozen=True, channels_last=True)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = torchs(x.contiguous(memory_format=torch.channels_last))
        with torch.cuda.graph(graph):
            y = ours(x)
        agree(ours, torchs, x)
        graph.replay()
    same(y, expected)
