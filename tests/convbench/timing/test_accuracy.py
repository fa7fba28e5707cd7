import pytest
import torch

from convbench.errors import WrongResultError
from convbench.timing.accuracy import verify
from convbench.timing.inputs import make_inputs
from convbench.timing.references import reference
from convkit.problem import Problem

PROBLEM = Problem((2, 8, 9, 9), (6, 4, 3, 3), (1, 2), (1, 0), (1, 1), groups=2, bias=True)


@pytest.fixture
def computed():
    inputs = make_inputs(PROBLEM, "cpu")
    return inputs, reference(PROBLEM, "thnn")(*inputs), reference(PROBLEM, "torch")(*inputs)


@pytest.mark.parametrize("damage", [1e-3, float("nan"), float("inf")])
def test_one_wrong_value_is_caught(computed, damage):
    inputs, y, torchs = computed
    verify(PROBLEM, inputs, y, torchs)
    y[1, 3, 4, 2] += damage
    with pytest.raises(WrongResultError, match="error against fp64"):
        verify(PROBLEM, inputs, y, torchs)


def test_a_wrong_dtype_is_caught(computed):
    inputs, y, torchs = computed
    with pytest.raises(WrongResultError, match="float64"):
        verify(PROBLEM, inputs, y.to(torch.float64), torchs)
