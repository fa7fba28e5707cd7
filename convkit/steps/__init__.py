"""The steps that can run before or after a convolution, in its kernel.

One step is one class: what it matches in a graph, its reference in torch, its kernel code, its gradient and its cost.
Only the modules of the steps themselves load Triton.
"""

from .step import PLAIN, Chain, Statistics, Step

__all__ = ["PLAIN", "Chain", "Statistics", "Step"]
