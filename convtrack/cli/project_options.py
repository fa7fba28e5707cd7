"""The options that say which project a command is about, and where it measures."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The project's asv.conf.json. Default: the nearest, here or above.")
]
EnvironmentOption = Annotated[
    str | None,
    typer.Option(
        "--environment", "-E", metavar="SPEC", help="Where to measure, as asv takes it. Default: the config's first."
    ),
]
