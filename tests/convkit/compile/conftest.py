import logging

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("triton")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _pointers_have_their_types(_seeded, monkeypatch):
    """The interpreter takes each tensor in its own type. A GPU gets only an address, and would read other numbers."""
    from convkit.backends.triton.planning.launch import Buffer, Pointer
    from convkit.backends.triton.runtime import runner

    def launcher(plan, device, execute, unchecked=runner._launcher):
        def checked(launch, buffers):
            for pointer in tree_leaves(launch.args):
                if isinstance(pointer, Pointer) and pointer.buffer != Buffer.SCRATCH:
                    tensor = buffers[pointer.buffer]
                    assert tensor is None or tensor.dtype == getattr(torch, pointer.dtype), (pointer, tensor.dtype)
            execute(launch, buffers)

        return unchecked(plan, device, checked)

    monkeypatch.setattr(runner, "_launcher", launcher)


@pytest.fixture
def gpus_autocast():
    """The CPU's autocast runs in fp32 the operators that a GPU's does, of those that the backend rewrites.

    As on a GPU, upsampling's rule is not on the `vec` overload. Dynamo decomposes that one, and so keeps the type.
    """

    def in_fp32(operator):
        def widened(tensor):
            return tensor.to(torch.promote_types(tensor.dtype, torch.float32))

        def run(*arguments):
            with torch.autocast("cpu", enabled=False):
                return operator(*tree_map_only(torch.Tensor, widened, arguments))

        return run

    with torch.library._scoped_library("aten", "IMPL") as library:
        aten = torch.ops.aten
        upsamplings = [getattr(aten, f"upsample_nearest{rank}d").default for rank in (1, 2, 3)]
        for operator in (aten.group_norm.default, aten.layer_norm.default, *upsamplings):
            library.impl(operator, in_fp32(operator), "AutocastCPU")
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """pytest listens to torch's trace of each compilation, which torch then takes the time to write."""
    logging.getLogger("torch.__trace").handlers.clear()


@pytest.fixture
def large_norms(monkeypatch):
    """No norm is small enough for one launch, as in a large call."""
    monkeypatch.setattr("convkit.backends.triton.is_small_norm", lambda *arguments: False)
