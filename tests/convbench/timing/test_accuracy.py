import pytest
import torch

import convkit
from convbench.errors import WrongResultError
from convbench.timing.accuracy import other_kernel_ulps, verify, verify_step
from convbench.timing.inputs import make_gradient, make_inputs
from convbench.timing.references import bind, reference, with_backward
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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs MKLDNN")
def test_a_long_sum_on_the_other_cpu_backend_is_right_but_a_wrong_value_is_not():
    p = Problem((1, 1, 64, 64, 64), (16, 1, 3, 3, 3), (1, 1, 1), (1, 1, 1), (1, 1, 1))
    inputs, gradient = make_inputs(p, "cpu"), make_gradient(p, "cpu")
    ours, torchs = (with_backward(bind(convkit, p, backend=name), gradient)(*inputs) for name in ("mkldnn", "thnn"))
    verify_step(p, inputs, gradient, ours, torchs, other_kernel_ulps(p, backward=True))
    ours[2][0, 0, 0, 0, 0] += ours[2].abs().max() / 1000
    with pytest.raises(WrongResultError, match="weight gradient"):
        verify_step(p, inputs, gradient, ours, torchs, other_kernel_ulps(p, backward=True))


def test_a_wrong_dtype_is_caught(computed):
    inputs, y, torchs = computed
    with pytest.raises(WrongResultError, match="float64"):
        verify(PROBLEM, inputs, y.to(torch.float64), torchs)
