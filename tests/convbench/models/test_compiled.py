"""The yardstick for compiled models, with backends that need no compiler."""

import pytest
import torch
from torch import nn

from convbench.errors import WrongResultError
from convbench.models.compiled import CompiledModel
from convbench.tracking import naming
from convbench.workloads import catalog, parse_problem
from convbench.workloads.compiled_models import layer_taking
from tests.fixtures.sandbox import CHECKOUT

X = [4, 3, 16, 16]


@pytest.fixture
def training():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))
    with torch.backends.cudnn.flags():
        yield CompiledModel(
            catalog.Spec("compiled", "tiny-training-cpu", "convkit", parse_problem(layer_taking(X))), layers
        )


def test_a_step_with_the_right_result_and_wrong_gradients_has_no_time(training):
    def doubling_gradients(graph, inputs):
        return lambda *arguments: [2 * y - y.detach() for y in graph(*arguments)]

    with pytest.raises(WrongResultError, match="the gradients are off by 1,"):
        training.prepare(doubling_gradients)


def test_peak_memory_counts_what_a_backend_keeps_and_is_the_same_on_every_call(training):
    def hoarding(graph, inputs):
        return lambda *arguments: (torch.empty(2**22, dtype=torch.uint8), graph(*arguments))[1]

    plain, hoarder = training.prepare("eager"), training.prepare(hoarding)
    saved = 2 * 4 * 8 * 16 * 16 * 4  # two activations in fp32
    assert saved < training.peak_bytes(plain) == training.peak_bytes(plain) < 2**22 < training.peak_bytes(hoarder)


def test_every_model_is_tracked_with_its_memory_and_a_gpus_also_in_a_loop(monkeypatch):
    specs = catalog.tracked(CHECKOUT)
    for line, label in (("convkit", "Device time"), ("convkit-loop", "Wall time")):
        series = naming.series_named(specs[f"compiled/resnet50-training-gpu/{line}"].name)
        metrics = {metric.name: metric for metric in series.metrics}
        assert list(metrics) == ["ratio", "time", "peak memory", "memory ratio"]
        assert metrics["time"].label.startswith(label) and "torch.compile" in metrics["ratio"].label
    monkeypatch.setenv("CONVKIT_INCLUDE", "compiled")
    absent = catalog.Spec("compiled", "a-gpu", "convkit", parse_problem(layer_taking(X)), model="no_such_package/a")
    assert absent.skip_reason == "no_such_package is not installed"
