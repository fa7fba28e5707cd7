"""Benchmark history: the asv plugin, stored results, change detection, confirmation and the site."""

from .changes import Change, find_changes

__all__ = ["Change", "find_changes"]
