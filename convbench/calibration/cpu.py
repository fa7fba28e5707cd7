"""Calibrates the CPU's choice among torch, MKLDNN and THNN."""

from .cpu_collect import collect
from .cpu_fit import check, fit
from .cpu_verify import verify

__all__ = ["check", "collect", "fit", "verify"]
