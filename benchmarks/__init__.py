"""convkit's asv benchmarks."""

from convtrack import setup  # a config may name this package as its plugin

__all__ = ["setup"]
