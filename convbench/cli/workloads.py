"""`convkit workloads`."""

import json
from typing import Annotated

import typer

from convtrack.cli.options import with_option_groups
from convtrack.cli.output import TableFormat, TableFormatOption, table

from ..workloads import Workload, load, suites, to_json
from .cases import Cases

_HEADERS = ["name", "x", "w", "stride", "padding", "padding_end", "dilation", "groups", "dtype", "bias", "layout"]
_HEADERS += ["transposed", "output_padding", "count", "tags", "origin"]


@with_option_groups
def workloads(
    *,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE", help="A workload file, or a built-in suite. Without one, the suites are listed."
        ),
    ] = None,
    cases: Cases,
    form: TableFormatOption = TableFormat.TEXT,
) -> None:
    """Show how a workload file is read. The JSON and the CSV that this prints are workload files too."""
    cases.workloads = file or cases.workloads
    if not cases.workloads and not cases.shape:
        counts = {suite: len(load(suite)) for suite in suites()}
        print(json.dumps(counts) if form is TableFormat.JSON else table(form, ["suite", "cases"], list(counts.items())))
        return
    found = cases.load(huge=True)
    if form is TableFormat.JSON:
        print(to_json(found), end="")
        return
    rows = list(map(_row, found))
    shown = [i for i in range(len(_HEADERS)) if any(row[i] != "" for row in rows)]
    print(table(form, [_HEADERS[i] for i in shown], [[row[i] for i in shown] for row in rows]))


def _row(case: Workload) -> list[object]:
    def cell(name: str, value: object) -> object:
        if isinstance(value, tuple):
            return (" " if name == "tags" else "x").join(map(str, value))
        return str(value).lower() if isinstance(value, bool) else value

    fields = case.as_json() | {"count": case.count}
    return [cell(name, fields.get(name, "")) for name in _HEADERS]
