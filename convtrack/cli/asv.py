"""The `asv` command."""

import sys

from .. import setup


def asv() -> None:
    """Run a command of asv with the plugin, even if the config does not name it. All arguments go to asv."""
    from asv.main import main

    setup()
    sys.argv = ["convtrack asv", *sys.argv[2:]]
    main()
