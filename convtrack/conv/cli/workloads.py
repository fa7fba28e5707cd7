"""`convkit workloads`."""

import json
from typing import Annotated

import typer

from ...cli.option_groups import with_option_groups
from ...cli.output import TableFormat, TableFormatOption, table
from ..wording import sizes
from ..workloads import Workload, load, suites, to_json
from .cases import Cases

_HEADERS = ["name", "x", "w", "stride", "padding", "dilation", "groups", "dtype", "bias", "layout", "transposed"]
_HEADERS += ["output_padding", "count", "tags", "origin"]


@with_option_groups
def workloads(
    *,
    file: Annotated[
        str | None, typer.Argument(help="A file, or a built-in suite. Without one, lists the suites.")
    ] = None,
    cases: Cases,
    form: TableFormatOption = TableFormat.TEXT,
) -> None:
    """How is my shape file read? The JSON and CSV that this prints are workload files too."""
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
    p = case.problem
    shapes = [sizes(values).replace("×", "x") for values in (p.x, p.w, p.stride, p.padding, p.dilation)]
    transposed = ["true" * p.transposed, sizes(p.output_padding).replace("×", "x")]
    options = [p.groups, p.dtype, str(p.bias).lower(), p.layout, *transposed]
    return [case.name, *shapes, *options, case.count, " ".join(case.tags), case.origin]
