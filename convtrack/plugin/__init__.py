"""The asv plugin. asv finds environments and publishers among the subclasses that exist once this is imported."""

from ..measure.hostenv import HostEnvironment as HostEnvironment
from .publisher import SitePublisher as SitePublisher
