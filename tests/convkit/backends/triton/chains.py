"""Operands for a chain of steps, and a check of what a kernel made of it."""

import torch

from convbench.timing.accuracy import error
from convkit.backends.triton.task import empty_operands
from convkit.steps import Chain


def make_operands(chain, like):
    return [operand.normal_() for operand in empty_operands(chain, like)]


def assert_chain(chain, x, operands, results, tolerance):
    """`results` are the chain's result, unless that is `x` as it is, its statistics, and what those rebuild."""
    wide = [operand.double() for operand in operands]
    if chain.rebuilds:
        *results, rebuilt = results
        assert error(rebuilt, chain.statistics.forward.reference(wide[chain.tensors - 1], wide[-1:])[0]) < tolerance
    y = results[0] if len(results) > chain.has_statistics else x
    assert error(y, chain.reference(x.double(), wide)[0]) < tolerance
    if chain.statistics:  # of the result as it was stored
        own = wide[chain.first_tensors[-1] : chain.tensors] + wide[chain.tensors + Chain(chain.steps).tables :]
        exact = torch.stack(Chain(statistics=chain.statistics).reference(y.double(), own)[1])
        for found, wanted in zip(results[-1].double(), exact, strict=True):
            scale = max(1, wanted.nan_to_num(0, 0, 0).abs().max().item())
            torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)
