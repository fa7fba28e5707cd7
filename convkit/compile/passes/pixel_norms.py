"""In inference, gives our own pass to a layer or RMS norm before a convolution, if no epilogue has taken it.

That pass runs at the speed of memory, and Inductor's kernel at about half of it. Inductor keeps a norm whose input it
computes itself, since it can then do both in one kernel.
"""

import torch
from torch.fx import Graph

from ...backends import triton
from .. import links
from ..fusion import Context, ConvolutionFusion, RunFusion
from ..graph import is_input, is_tensor, value
from ..spec import Runner
from . import epilogue

_MAX_CHANNELS = 4096


def plan(graph: Graph, context: Context, layers: list[ConvolutionFusion]) -> list[RunFusion]:
    results, read = {layer.end for layer in layers if layer.runner is Runner.OURS}, {layer.x for layer in layers}
    planned = []
    for source in graph.nodes:
        if not is_tensor(source) or value(source).dim() not in (3, 4, 5) or value(source).requires_grad:
            continue
        x = value(source)
        is_rows = source in results or (is_input(source) and x.movedim(1, -1).is_contiguous())
        if not is_rows or x.dtype == torch.float64 or not triton.is_tested_on(x.device):
            continue
        if not (link := links.pixel_norm_of(source)) or x.size(1) > _MAX_CHANNELS:
            continue
        fusion = RunFusion(context=context, runner=Runner.OURS, node=source, nodes=[])
        if fusion.absorb_link(link):
            epilogue.absorb_links(fusion)
            if fusion.end in read:
                planned.append(fusion)
                context.claimed.update(fusion.nodes)
    return planned
