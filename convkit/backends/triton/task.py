"""A call with its steps, as tuning and calibration time it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...problem import CHANNELS_LAST, Shape, UnevenProblem, dense_strides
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
        return geometry(self.call, self.epilogue, self.prologue)

    @property
    def is_bare(self) -> bool:
        """Whether it computes just what torch's convolution does."""
        has_steps = self.epilogue != PLAIN or self.prologue != PLAIN
        return not (has_steps or self.geometry.needs_halo or isinstance(self.call.problem, UnevenProblem))

    def operands(self) -> list[Tensor]:
        """Seeded random operands for its steps."""
        p, generator = self.call.problem, torch.Generator(self.call.device).manual_seed(1)
        dtype = getattr(torch, p.dtype)
        return _operands(self.prologue, p.x, dtype, generator) + _operands(self.epilogue, p.y, dtype, generator)

    def runner(self, plan: Plan, trial: Trial, operands: list[Tensor]) -> Runner:
        """A function that runs one of its plans on the trial's arguments."""
        if self.is_bare and not plan.packing:
            return gpu_runner(self.call, plan)
        run = fused_runner(self.call, self.epilogue, self.prologue, plan)
        if not plan.packing:
            return lambda x, w, bias: run(x, w, bias, operands)[0]
        packed = {w.data_ptr(): packed_weight(self.call, plan.packing, w) for _, w, _ in trial.rotated}
        return lambda x, w, bias: run(x, packed[w.data_ptr()], bias, operands)[0]


def _operands(chain: Chain, shape: Shape, dtype: torch.dtype, generator: torch.Generator) -> list[Tensor]:
    def random(shape: Shape, dtype: torch.dtype) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=dtype, device=generator.device)

    samples, channels = shape[:2]
    tensors = [
        random(shape, dtype).as_strided(shape, dense_strides(shape, CHANNELS_LAST)) for _ in range(chain.tensors)
    ]
    tables = [
        random(
            (step.vectors, samples if step.by_sample else 1, channels),
            dtype if step.has_narrow_vector else torch.float32,
        )
        for step in chain
        if step.vectors
    ]
    return tensors + tables + [random((channels,), torch.float32) for _ in range(chain.parameters)]
