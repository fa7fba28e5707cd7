"""Tracks any asv project's benchmarks, and flags the commit that slowed one.

Measuring processes import this package in other Pythons, so this file imports nothing.
"""


def setup() -> None:
    """Plugs convtrack into asv, which calls this for `"plugins": [".convtrack"]`."""
    from . import plugin

    plugin.setup()
