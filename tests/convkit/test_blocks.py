"""`compile_blocks` on a decoder that keeps frames between calls, as video models do."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.first, self.rest = nn.Conv3d(2, 2, (2, 1, 1)), nn.Sequential(nn.SiLU(), nn.Conv3d(2, 2, 1))
        self.breaks = breaks

    def forward(self, x, cache, index):
        earlier, cache[index] = cache[index], x[:, :, -1:].clone()
        if self.breaks and earlier == "a text":  # Dynamo cannot follow this
            raise AssertionError
        return x + self.rest(
            self.first(F.pad(x, (0, 0, 0, 0, 1, 0)) if earlier is None else torch.cat([earlier, x], 2))
        )


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block(number == 0) for number in range(6)), nn.Conv3d(2, 1, 1)

    def forward(self, video):
        cache, frames = [None] * len(self.blocks), []
        for x in video.split(2, 2):
            for index, block in enumerate(self.blocks):
                x = block(x, cache, index)
            frames.append(self.head(x))
        return torch.cat(frames, 2)


@torch.no_grad()
def test_every_convolution_runs_compiled_past_dynamos_limit_and_a_graph_break():
    torch.compiler.reset()
    model, video, ran = Decoder(), torch.randn(1, 2, 6, 2, 3), []
    plain, limit = copy.deepcopy(model), torch._dynamo.config.recompile_limit

    def backend(graph, inputs):
        count = sum(node.target is torch.conv3d for node in graph.graph.nodes)
        return lambda *given: (ran.append(count), graph(*given))[1]

    assert convkit.compile_blocks(model, backend=backend) is model
    torch.testing.assert_close(model(video), plain(video))
    assert sum(ran) == 3 * 13 and ran.count(2) >= 3 * 5
    assert torch._dynamo.config.recompile_limit == limit
    assert model.blocks[0].first.weight.stride(1) == 1
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(video), plain(video))


def test_it_takes_only_a_model():
    with pytest.raises(TypeError, match="compile_blocks"):
        convkit.compile_blocks(F.conv2d)
