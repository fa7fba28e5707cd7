"""The backend under the real Inductor, with the tools that people train with."""

import copy
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import convkit
from convkit.compile import backend
from tests.convkit.compile.rewritten import DEVICE, Model, randn

pytestmark = pytest.mark.slow
WIDTH = 64 if DEVICE == "cuda" else 4


def block(norm=nn.BatchNorm2d, wrap=lambda body, x: body(x)):
    def forward(m, x):
        return m.last(wrap(lambda x: m.norm2(m.second(m.norm1(m.first(x)).relu())).add(x).relu(), x))

    convs = {name: nn.Conv2d(WIDTH, WIDTH, size, padding=size // 2) for name, size in (("first", 3), ("second", 1))}
    return Model(forward, **convs, last=nn.Conv2d(WIDTH, WIDTH, 1), norm1=norm(WIDTH), norm2=norm(WIDTH)).train()


def batches(count=2):
    return [randn(2, WIDTH, *[16 if DEVICE == "cuda" else 3] * 2) for _ in range(count)]


def state(model):
    tensors = [*(parameter.grad for parameter in model.parameters()), *model.parameters(), *model.buffers()]
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])


def assert_trains_as_eager(model, train, tolerance=1e-4, wrap=lambda model: model, fused="batch norm, relu"):
    """`train(call, model, batches)` must leave the same gradients, weights and running statistics."""
    torch.compiler.reset()
    eager, given = copy.deepcopy(model), batches()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        train(eager, eager, given)
        train(torch.compile(wrap(model), backend=backend), model, given)
    assert (state(model) - state(eager)).norm() < tolerance * state(eager).norm()
    assert ", ".join(convkit.explain(model, quiet=True)[0].fused) == fused


def accumulate(call, model, given):
    for x in given:
        call(x).square().mean().backward()


def test_gradients_accumulate():
    assert_trains_as_eager(block(), accumulate)


def test_autocast_with_a_grad_scaler():
    def train(call, model, given):
        scaler, optimizer = torch.amp.GradScaler(DEVICE, init_scale=2.0**30), torch.optim.SGD(model.parameters(), 0.1)
        for x in given:  # the first step overflows, and must be skipped
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = call(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update(new_scale=256.0)

    assert_trains_as_eager(block(), train, tolerance=3e-3)


def test_a_checkpointed_block():
    model = block(lambda width: nn.GroupNorm(2, width), lambda body, x: checkpoint(body, x, use_reentrant=False))
    assert_trains_as_eager(model, accumulate, fused="group norm, relu")


@pytest.fixture
def process_group(tmp_path):
    dist.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.filterwarnings("error:Grad strides")
def test_distributed_data_parallel(process_group):
    assert_trains_as_eager(block(), accumulate, wrap=nn.parallel.DistributedDataParallel)


def test_a_graph_that_is_split_at_the_buckets_of_gradients(process_group, monkeypatch):
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1)
    wrap = partial(nn.parallel.DistributedDataParallel, bucket_cap_mb=1e-5)
    assert_trains_as_eager(model := block(), accumulate, wrap=wrap, fused="")
    assert {layer.status for layer in convkit.explain(model, quiet=True)} == {"compiled"}


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_gradients_and_statistics_repeat_bit_for_bit(mode):
    model, [x], found = block(), batches(1), []
    start = copy.deepcopy(model.state_dict())
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, mode=mode)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for _ in range(4):  # from the third on, "reduce-overhead" replays a CUDA graph
            model.load_state_dict(start)
            model.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16):
                F.softplus(compiled(x)).float().mean().backward()
            found.append(state(model))
    assert all(torch.equal(found[0], later) for later in found[1:])
