import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit
from convbench import models, workloads


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 4, 3, padding="same"), nn.BatchNorm2d(4)
        self.up = convkit.nn.ConvTranspose2d(4, 4, 2, stride=2, bias=False, backend="thnn")

    def forward(self, x, times=1):
        x = self.up(self.norm(self.first(x)))[0, 0]
        for _ in range(times):
            x = F.conv1d(x, torch.ones(len(x), 1, 1), groups=len(x))
        return convkit.conv1d(x, torch.ones(2, len(x), 3), backend="triton")


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_modules_and_functions_with_counts(tmp_path, context):
    model = Mixed()
    with context():
        found = convkit.capture(model, torch.randn(2, 3, 5, 5), times=3)
    assert [(case.name, case.count, case.problem.x) for case in found] == [
        ("first", 1, (2, 3, 5, 5)),
        ("up", 1, (2, 4, 5, 5)),
        ("conv", 3, (1, 10, 10)),
        ("conv #2", 1, (1, 10, 10)),
    ]
    assert (found[0].problem.padding, found[0].problem.bias, found[1].problem.transposed) == ((1, 1), True, True)
    assert model.norm.num_batches_tracked == 0 and not model.norm.running_mean.any()
    found.save(tmp_path / "layers.json")
    assert [case.as_json() for case in workloads.load(tmp_path / "layers.json")] == [case.as_json() for case in found]


def test_a_frozen_resnet_under_autocast():
    model = convkit.convert(models.build("resnet50"), frozen=True, channels_last=True)
    with torch.autocast("cpu", torch.bfloat16):
        found = convkit.capture(model, torch.randn(1, 3, 32, 32))
    assert (len(found), sum(case.count for case in found)) == (23, 53)
    assert {(case.problem.dtype, case.problem.layout) for case in found[:5]} == {("bfloat16", "channels_last")}


def test_a_model_that_raises_leaves_nothing_behind():
    with pytest.raises(RuntimeError, match="channels"):
        convkit.capture(nn.Conv1d(2, 2, 1), torch.ones(1, 3, 4))
    assert not nn.modules.module._global_forward_pre_hooks
    assert convkit.capture(torch.relu, torch.ones(1)) == []
