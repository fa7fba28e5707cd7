"""Our fused layer against that of cuDNN's frontend: a scale, a shift and a ReLU, the convolution, and its statistics.

It needs a GPU and `pip install nvidia-cudnn-frontend`. The layers are ResNet-50's, at batch 128 in channels-last fp16.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import cudnn
import torch
from torch import Tensor

from convkit.backends.access import Access
from convkit.backends.call import FusedCall, Runner
from convkit.backends.triton.runtime.runner import gpu_of
from convkit.backends.triton.select import untuned_plan
from convkit.backends.triton.task import Task
from convkit.problem import CHANNELS_LAST, Problem
from convkit.steps import Chain
from convkit.steps.activations import Relu
from convkit.steps.normalization import Moments, Normalize
from convkit.tuning import timing
from convkit.tuning.gpu import Trial, trial

_STAGES = ((64, 56), (128, 28), (256, 14), (512, 7))  # the channels inside a block, and the side of its image
_PLANS = 4  # of those that cuDNN's heuristic puts first


def _problems() -> Iterator[Problem]:
    for channels, side in _STAGES:
        for filters, kernel in ((channels, 3), (4 * channels, 1)):
            shapes = (128, channels, side, side), (filters, channels, kernel, kernel)
            yield Problem(*shapes, (1, 1), (kernel // 2, kernel // 2), (1, 1), 1, "float16", layout=CHANNELS_LAST)


def _frontends_runners(p: Problem, t: Trial, scale: Tensor, shift: Tensor) -> Iterator[Runner]:
    """One for each of cuDNN's first plans that builds."""
    half, single, handle = cudnn.data_type.HALF, cudnn.data_type.FLOAT, cudnn.create_handle()
    graph = cudnn.pygraph(io_data_type=half, intermediate_data_type=single, compute_data_type=single, handle=handle)
    given = [graph.tensor(each.shape, each.stride(), each.dtype) for each in (*t.inputs[:2], scale, shift)]
    activated = graph.relu(graph.bias(graph.scale(given[0], given[2]), given[3]))
    result = graph.conv_fprop(activated, given[1], padding=p.padding, stride=p.stride, dilation=p.dilation)
    result.set_output(True)
    sums = graph.genstats(result)
    for each in sums:
        each.set_output(True).set_data_type(single)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.check_support()

    def run(plan: int, workspace: Tensor, x: Tensor, w: Tensor, bias: object) -> Tensor:
        y = torch.empty(p.y, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        statistics = torch.empty(2, p.y[1], device=x.device)
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        tensors: dict[Any, Tensor] = dict(
            zip((*given, result, *sums), (x, w, scale, shift, y, *statistics), strict=True)
        )
        graph.execute_plan_at_index(tensors, workspace, plan, handle=handle)
        return y

    for plan in range(min(_PLANS, graph.get_execution_plan_count())):
        with contextlib.suppress(cudnn.cudnnGraphNotSupportedError):
            graph.build_plan_at_index(plan)
            yield partial(run, plan, scale.new_empty(graph.get_workspace_size_plan_at_index(plan), dtype=torch.uint8))


def _compare(p: Problem) -> list[float]:
    """The seconds of our untuned call, of the frontend's fastest plan, and of torch's bare convolution."""
    device = torch.device("cuda", torch.cuda.current_device())
    call = FusedCall(p, device, CHANNELS_LAST, CHANNELS_LAST, access=Access(keeps=False))
    task = Task(call, Chain(statistics=Moments()), Chain((Normalize(), Relu())))
    with trial(call) as t:
        operands = task.operands()
        mean, scale, shift = operands[0].copy_(operands[0].half())
        mean.zero_()  # the frontend takes no mean
        ours = task.runner(untuned_plan(call, gpu_of(device), task.epilogue, task.prologue), t, operands)
        vectors = (each.half().view(1, 1, 1, -1).permute(0, 3, 1, 2) for each in (scale, shift))
        theirs = [run for run in _frontends_runners(p, t, *vectors) if timing.agrees(run(*t.inputs), ours(*t.inputs))]
        samplers = [t.sampler(run) for run in (ours, t.torchs, *theirs)]
        own, bare, *plans = timing.interleaved_medians(samplers, rounds=10, seconds=1, least=4)
    return [own, min(plans), bare]


def main() -> None:
    torch.backends.cudnn.benchmark = True
    speed_ups = []
    for p in _problems():
        ours, theirs, bare = (seconds * 1e6 for seconds in _compare(p))
        speed_ups.append(theirs / ours)
        print(f"{p.x} * {p.w}: ours {ours:.1f} µs, the frontend {theirs:.1f} µs, torch's bare layer {bare:.1f} µs")
    print(f"Speed-up over the frontend: mean {geometric_mean(speed_ups):.2f}×, worst {min(speed_ups):.2f}×")


if __name__ == "__main__":
    main()
