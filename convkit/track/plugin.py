"""The asv plugin. asv finds environments and publishers among the subclasses that exist once this is imported."""

from . import patches
from .environment import HostEnvironment

__all__ = ["HostEnvironment", "setup"]


def setup() -> None:
    patches.apply()
