"""convkit's asv benchmarks. `convkit` is the commit under test here, and all else comes from the checkout."""

import convtrack


def setup() -> None:
    """Loads the plugin, for a config that names this package as one."""
    convtrack.setup()
