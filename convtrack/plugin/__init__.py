"""The asv plugin. asv finds environments and publishers among the subclasses that exist once this is imported."""

from ..measure.hostenv import HostEnvironment
from . import patches, publish, results
from .publisher import SitePublisher

__all__ = ["HostEnvironment", "SitePublisher", "setup"]


def setup() -> None:
    patches.apply()
    results.apply()
    publish.apply()
