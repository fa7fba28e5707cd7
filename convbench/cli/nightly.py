"""`convkit nightly`: convtrack's, which also compares the two versions after an upgrade of torch."""

from typing import Annotated

import typer

from convtrack.cli.options import with_option_groups
from convtrack.cli.output import say
from convtrack.cli.scheduled import Night, work_through

from ..comparing.upgrades import compare_with_the_last_torch


@with_option_groups
def nightly(
    night: Night,
    old_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="After an upgrade of torch, an interpreter that has the old one.")
    ] = None,
) -> None:
    """Measure the commits that are new to this machine, test the suspects, and bisect the alerts."""
    work_through(night, lambda project: compare_with_the_last_torch(project, say, night.bench, old_python))
