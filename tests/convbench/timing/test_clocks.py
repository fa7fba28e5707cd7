import torch

from convbench.timing.clocks import WallClock
from convbench.timing.inputs import Inputs


def test_a_tiny_call_is_looped_although_its_first_took_long():
    inputs = Inputs(torch.ones(1), torch.ones(1), None)
    assert len(WallClock.calibrated(lambda x, w, bias: x, inputs, first_call=0.05).batch) > 1
    assert len(WallClock.calibrated(None, inputs, first_call=5).batch) == 1  # and is not called again
