"""The `asv` command."""

import sys

from .. import setup


def asv() -> None:
    """Run asv with the plugin, which the config then need not name. All arguments are asv's."""
    from asv.main import main

    setup()
    sys.argv = ["convtrack asv", *sys.argv[2:]]
    main()
