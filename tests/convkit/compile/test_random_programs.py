"""Random programs under the real Inductor, forward and backward: our error against fp64 is at most twice Inductor's.

`CONVKIT_TEST_PROGRAMS=200 pytest tests/convkit/compile/test_random_programs.py` is the long run. On the CPU, half of
the programs run our kernels in Triton's interpreter, and the others run as they would without Triton.
"""

import copy
import os

import pytest
import torch
from torch._inductor import config

from convkit.backends import triton
from convkit.compile import backend
from tests.convkit.compile.programs import Program
from tests.convkit.compile.rewritten import DEVICE

COUNT = int(os.environ.get("CONVKIT_TEST_PROGRAMS", "8"))
# Two results in one type differ by chance, so an error of a few roundings passes whatever Inductor's is.
ROUNDINGS = {torch.float32: 16, torch.float16: 2, torch.bfloat16: 2}


def run(program, inputs, dtype, compiler):
    """For each input, as vectors: the results, the buffers and the input after the call, and the gradients."""
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    model, groups = copy.deepcopy(program).to(DEVICE, wide), []
    torch.compiler.reset()
    forward = torch.compile(program.function(), backend=compiler) if compiler else program.function()
    for x in inputs:
        x = x.to(DEVICE, wide, copy=True).requires_grad_(program.backward)
        with torch.set_grad_enabled(program.backward), torch.autocast(DEVICE, dtype, enabled=dtype.itemsize == 2):
            results = forward(model, given := x * 1)
        groups += [results, [buffer.clone() for buffer in (*model.buffers(), given)]]
        if program.backward:
            sum(
                (y * torch.arange(y.numel(), device=DEVICE).view(y.shape).sin()).sum() for y in (*results, x)
            ).backward()
            groups.append([torch.zeros_like(t) if t.grad is None else t.grad for t in (x, *model.parameters())])
            model.zero_grad()
    return [torch.cat([t.detach().flatten().double() for t in (x.new_ones(1), *group)]) for group in groups]


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_program(seed, monkeypatch, gpus_autocast):
    on_gpu = DEVICE == "cuda"
    if not on_gpu and seed % 2:
        monkeypatch.delenv("TRITON_INTERPRET")
    elif seed % 4 == 0:
        monkeypatch.setattr(triton, "is_expected_to_win", lambda call, head_start: True)
    program = Program(seed, channels=16 if on_gpu else 8, statements=12)
    if on_gpu:
        dtype = [torch.float32, torch.bfloat16, torch.float16][seed % 3]
    else:
        dtype = torch.float16 if seed % 8 == 4 else torch.float32
    inputs = [torch.randn(shape) for shape in program.input_shapes]
    if seed % 5 < 2:
        inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in inputs]

    with config.patch(freezing=seed % 7 < 4), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        exact = run(program, inputs, torch.float64, None)
        try:
            inductors = run(program, inputs, dtype, "inductor")
        except Exception as error:  # such as its own check of strides, or a write after a graph break
            pytest.skip(f"torch cannot compile it: {error}")
        if not all(vector.isfinite().all() for vector in inductors):
            pytest.skip("torch's own kernels get it wrong")
        ours, eagers = run(program, inputs, dtype, backend), run(program, inputs, dtype, None)
    for found, peer, eager, wanted in zip(ours, inductors, eagers, exact, strict=True):
        roundings = ROUNDINGS[dtype] * torch.finfo(dtype).eps
        assert found.isfinite().all(), program.source
        assert distance(found, wanted) <= 2 * distance(peer, wanted) + roundings, program.source
        # Dynamo can lose a hook before any backend sees it. We must then have one of the two answers, and no third.
        plausible = 100 * (distance(eager, wanted) + roundings)
        assert min(distance(found, wanted), distance(found, peer)) <= plausible, program.source
