"""The asv plugin. asv finds environments and publishers among the subclasses that exist once this is imported."""

from ..measure.hostenv import HostEnvironment
from .patches import apply as setup
from .publisher import SitePublisher

__all__ = ["HostEnvironment", "SitePublisher", "setup"]
