"""Tracks any asv project's benchmarks, and flags the commit that slowed one.

Measuring processes import this package in other Pythons, so this file imports nothing.
"""

__version__ = "0.2.0"


def setup() -> None:
    """Plugs convtrack into asv, which calls this for `"plugins": [".convtrack"]`."""
    from .plugin import patches

    patches.apply()
