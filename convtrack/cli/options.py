"""The options that commands share. Typer has no groups of options, so here a dataclass is one."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from .output import BenchOption, Format, FormatOption

ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The project's asv.conf.json. Default: the nearest in this folder or above."),
]
_WHERE = "The environment to measure in, as asv's own option names it. Default: the config's first."


@dataclass
class Scope:
    bench: BenchOption = None
    form: FormatOption = Format.TEXT
    environment: Annotated[str | None, typer.Option("--environment", "-E", metavar="SPEC", help=_WHERE)] = None
    config: ConfigOption = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each parameter that is a dataclass out into its fields, and gather them again for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        made = {name: group(**{key: options.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**made, **options)

    spread = [member for name, p in parameters.items() for member in members.get(name, {name: p}).values()]
    gathered.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in spread}
    return gathered
