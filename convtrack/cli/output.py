"""What the commands share: common options, tables on stdout and progress on stderr."""

import csv
import io
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from tabulate import tabulate

from ..report import wording


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", metavar="|".join(Format), help="How to print the result.")]
BenchOption = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Take only the cases in whose name this pattern is found.")
]


class TableFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"
    CSV = "csv"


TableFormatOption = Annotated[
    TableFormat, typer.Option("--format", metavar="|".join(TableFormat), help="How to print the result.")
]


def escaping(form: Format | TableFormat) -> Callable[[object], str]:
    """Keeps users' text from becoming markup, or a command to the terminal."""
    return wording.markdown if form == Format.MARKDOWN else wording.plain


def table(form: Format | TableFormat, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if form == Format.MARKDOWN:
        return wording.markdown_table(headers, rows)
    if form is TableFormat.CSV:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
            map(wording.csv_cell, row) for row in (headers, *rows)
        )
        return text.getvalue().removesuffix("\n")
    heads, *body = ([wording.plain(cell) for cell in row] for row in (headers, *rows))
    return str(tabulate(body, heads, disable_numparse=True))


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=1, ensure_ascii=False))


def say(message: str) -> None:
    print(wording.plain(message), file=sys.stderr, flush=True)


@contextmanager
def progress(what: str) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and a line every few seconds in a log."""
    console = Console(stderr=True)
    estimate = TextColumn("{task.fields[left]}")
    columns = (TextColumn(what, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), estimate)
    due = time.monotonic()
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(what, total=None, left="")

        def update(done: int, total: int, seconds_left: float | None = None) -> None:
            nonlocal due
            left = f"about {wording.roughly(seconds_left)} to go" if seconds_left and done < total else ""
            bar.update(task, completed=done, total=total, left=left, refresh=True)
            if not console.is_terminal and time.monotonic() >= due:
                due = time.monotonic() + 10
                say(f"{what} {done}/{total}, {left}".removesuffix(", "))

        yield update
