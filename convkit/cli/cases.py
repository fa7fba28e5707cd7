"""The options that say which cases a command is about, and how torch is set up for them."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
import typer

from ..measure import series
from ..measure import workloads as files
from ..measure.workloads import Workload, WorkloadError
from ..measure.workloads.cases import parse_case, parse_dtype, parse_layout
from ..track.repository import TrackError
from .output import BenchOption, WorkloadsOption, say


def _shape_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar="SIZES", rich_help_panel="One shape")


@dataclass
class Cases:
    workloads: WorkloadsOption = None
    bench: BenchOption = None
    dtype: Annotated[str | None, typer.Option(help="For every case: fp16, bf16, fp32 or fp64.")] = None
    layout: Annotated[str | None, typer.Option(help="For every case: contiguous or channels_last.")] = None
    x: Annotated[str | None, _shape_option("The input, such as 8x64x56x56.", "--x", "--input")] = None
    w: Annotated[str | None, _shape_option("The weight, such as 64x64x3x3.", "--w", "--weight")] = None
    stride: Annotated[str | None, _shape_option("One number, or one for each axis.")] = None
    padding: Annotated[str | None, _shape_option("The same.")] = None
    dilation: Annotated[str | None, _shape_option("The same.")] = None
    output_padding: Annotated[str | None, _shape_option("The same.")] = None
    groups: Annotated[int | None, typer.Option(rich_help_panel="One shape")] = None
    bias: Annotated[bool, typer.Option("--bias", rich_help_panel="One shape")] = False
    transposed: Annotated[bool, typer.Option("--transposed", rich_help_panel="One shape")] = False

    @property
    def shape(self) -> dict[str, Any]:
        names = ("x", "w", "stride", "padding", "dilation", "output_padding", "groups", "bias", "transposed")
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
        cases = matching(cases or [case for source in sources for case in files.load(source)], self.bench)
        left_out = {
            case.name for case in cases if "huge" in case.tags and not (huge or series.is_named(case.name, self.bench))
        }
        for name in sorted(left_out):
            say(f"{name} is huge, and runs only if --bench names it")
        if len(cases) == len(left_out):
            raise TrackError(f"no case of {', '.join(sources) or 'the options'} matches {self.bench or ''!r}")
        cases = [case for case in cases if case.name not in left_out]
        return [replace(case, problem=replace(case.problem, **changes)) for case in cases] if changes else cases


@dataclass
class Setup:
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the GPU if there is one.")] = None
    threads: Annotated[int | None, typer.Option(min=1, max=4096, help="CPU threads. Default: torch's own.")] = None
    tf32: Annotated[bool, typer.Option(help="Let float32 use TF32 on a GPU, as torch does.")] = True
    backward: Annotated[bool, typer.Option("--backward", help="The backward pass too.")] = False

    def apply(self, tune: bool) -> torch.device:
        name = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
            raise TrackError(f"the device must be cpu, cuda or cuda:N, not {name}")
        device = torch.device(name)
        if device.type == "cuda":
            if (device.index or 0) >= torch.cuda.device_count():
                raise TrackError(f"torch sees no GPU {name}")
            torch.cuda.set_device(device := torch.device("cuda", device.index or 0))
        if self.threads:
            torch.set_num_threads(self.threads)
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = self.tf32, tune
        return device


def matching(cases: list[Workload], pattern: str | None) -> list[Workload]:
    return [case for case in cases if re.search(pattern or "", case.name)]


def default_suite(device: torch.device) -> str:
    return "gpu_models" if device.type == "cuda" else "cpu_mkldnn_vs_thnn"


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options: spread out each parameter that is `Cases` or `Setup`, and gather it again."""
    parameters = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in parameters.items() if p.annotation in (Cases, Setup)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        made = {name: group(**{key: options.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**made, **options)

    spread = [member for name, p in parameters.items() for member in members.get(name, {name: p}).values()]
    gathered.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in spread}
    return gathered
