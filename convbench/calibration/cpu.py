"""Calibrates the CPU's choice among torch, MKLDNN and THNN."""

from .cpu_collect import collect

__all__ = ["collect"]
