"""The options that say which cases a command is about."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from convtrack.cli.output import BenchOption, say
from convtrack.errors import TrackError

from .. import workloads as files
from ..workloads import Workload, WorkloadError, catalog
from ..workloads.cases import parse_case, parse_dtype, parse_layout

WorkloadsOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The cases: a JSON, CSV, benchdnn or MIOpen file, or a built-in suite."),
]


def _shape_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar="SIZES", rich_help_panel="One shape")


@dataclass
class Cases:
    workloads: WorkloadsOption = None
    bench: BenchOption = None
    dtype: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give every case this dtype: fp16, bf16, fp32 or fp64.")
    ] = None
    layout: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give every case this layout: contiguous or channels_last.")
    ] = None
    x: Annotated[str | None, _shape_option("The input, such as 8x64x56x56.", "--x", "--input")] = None
    w: Annotated[str | None, _shape_option("The weight, such as 64x64x3x3.", "--w", "--weight")] = None
    stride: Annotated[str | None, _shape_option("The stride: one number, or one for each axis.")] = None
    padding: Annotated[str | None, _shape_option("The padding: one number, or one for each axis.")] = None
    padding_end: Annotated[str | None, _shape_option("The padding after the input, if it differs from --padding.")] = (
        None
    )
    dilation: Annotated[str | None, _shape_option("The dilation: one number, or one for each axis.")] = None
    output_padding: Annotated[str | None, _shape_option("The output padding of a transposed convolution.")] = None
    groups: Annotated[
        int | None, typer.Option(metavar="N", help="The number of groups.", rich_help_panel="One shape")
    ] = None
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias.", rich_help_panel="One shape")] = False
    transposed: Annotated[
        bool, typer.Option("--transposed", help="Read the one shape, or those of a benchdnn file, as transposed.")
    ] = False

    @property
    def shape(self) -> dict[str, Any]:
        names = ["x", "w", "stride", "padding", "padding_end", "dilation", "output_padding", "groups", "bias"]
        names += [] if self.workloads else ["transposed"]
        return {name: value for name in names if (value := getattr(self, name)) is not None and value is not False}

    def load(self, *defaults: str, huge: bool = False) -> list[Workload]:
        """The chosen cases, or those of the `defaults` suites. Without `huge`, a case tagged so must be named."""
        if self.shape and self.workloads:
            raise WorkloadError(
                f"give either a workload file or --{next(iter(self.shape)).replace('_', '-')}, not both"
            )
        sources = [self.workloads] if self.workloads else defaults
        try:
            changes: dict[str, Any] = {"dtype": parse_dtype(self.dtype)} if self.dtype else {}
            changes |= {"layout": parse_layout(self.layout)} if self.layout else {}
            cases = [parse_case(self.shape | {"name": "shape"}, 1)] if self.shape else []
        except ValueError as error:
            raise WorkloadError(str(error)) from None
        cases = cases or [case for source in sources for case in files.load(source, transposed=self.transposed)]
        cases = matching(cases, self.bench)
        left_out = {
            case.name for case in cases if "huge" in case.tags and not (huge or catalog.is_named(case.name, self.bench))
        }
        for name in sorted(left_out):
            say(f"{name} is huge, and runs only if --bench names it")
        if len(cases) == len(left_out):
            raise TrackError(f"no case of {', '.join(sources) or 'the options'} matches {self.bench or ''!r}")
        cases = [case for case in cases if case.name not in left_out]
        return [replace(case, problem=replace(case.problem, **changes)) for case in cases] if changes else cases


def matching(cases: list[Workload], pattern: str | None) -> list[Workload]:
    return [case for case in cases if re.search(pattern or "", case.name)]
