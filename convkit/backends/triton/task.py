"""A call with its steps, as tuning and calibration time it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...problem import CHANNELS_LAST, UnevenProblem, dense_strides
from ...steps import PLAIN, Chain
from ...tuning.gpu import Trial
from ..call import Call, Runner
from .planning.geometry import Geometry, geometry
from .planning.launch import Plan
from .runtime.runner import fused_runner, gpu_runner, packed_weight


@dataclass(frozen=True)
class Task:
    call: Call
    epilogue: Chain = PLAIN
    prologue: Chain = PLAIN
    frozen: bool = False  # the weight is packed once, and not in each call

    @property
    def geometry(self) -> Geometry:
        return geometry(self.call, self.epilogue, self.prologue, self.frozen)

    @property
    def is_bare(self) -> bool:
        """Whether it computes just what torch's convolution does."""
        has_steps = self.epilogue != PLAIN or self.prologue != PLAIN
        return not (has_steps or self.geometry.needs_halo or isinstance(self.call.problem, UnevenProblem))

    def operands(self) -> list[Tensor]:
        """Seeded random operands for its steps."""
        p, device, operands = self.call.problem, self.call.device, []
        for chain, shape in ((self.prologue, p.x), (self.epilogue, p.y)):
            strides = dense_strides(shape, CHANNELS_LAST)
            like = torch.empty_strided(shape, strides, dtype=getattr(torch, p.dtype), device=device)
            operands += empty_operands(chain, like)
        generator = torch.Generator(device).manual_seed(1)
        return [operand.uniform_(generator=generator) for operand in operands]

    def runner(self, plan: Plan, trial: Trial, operands: list[Tensor]) -> Runner:
        """A function that runs one of its plans on the trial's arguments."""
        if self.is_bare and not plan.packing:
            return gpu_runner(self.call, plan)
        run = fused_runner(self.call, self.epilogue, self.prologue, plan)
        if not plan.packing:
            return lambda x, w, bias: run(x, w, bias, operands)[0]
        packed = {w.data_ptr(): packed_weight(self.call, plan.packing, w) for _, w, _ in trial.rotated}
        return lambda x, w, bias: run(x, packed[w.data_ptr()], bias, operands)[0]


def empty_operands(chain: Chain, like: Tensor) -> list[Tensor]:
    """Operands with the shapes and types that the chain takes, for values such as `like`."""
    samples, channels = like.shape[:2]
    operands = [torch.empty_like(like) for _ in range(chain.tensors)]
    for step in chain:
        if step.vectors:
            dtype = like.dtype if step.has_narrow_vector else torch.float32
            operands.append(like.new_empty((step.vectors, samples if step.by_sample else 1, channels), dtype=dtype))
    for step in chain:
        dtype = like.dtype if step.has_narrow_parameters else torch.float32
        operands += [like.new_empty(channels, dtype=dtype) for _ in range(step.parameters)]
    return operands
