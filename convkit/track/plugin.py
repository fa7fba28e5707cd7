"""The asv plugin. asv finds environments and publishers among the subclasses that exist once this is imported."""

from . import patches, publish_patches, storage_patches
from .environment import HostEnvironment
from .publisher import SitePublisher

__all__ = ["HostEnvironment", "SitePublisher", "setup"]


def setup() -> None:
    patches.apply()
    storage_patches.apply()
    publish_patches.apply()
