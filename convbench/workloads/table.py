"""CSV as people and spreadsheets save it. The header is the first row that names x and w, or the single sizes."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from . import size_columns
from .cases import LineError, WorkloadWarning, check_count, field_name

_MAX_TITLE_LINES = 50
_MAX_COLUMNS = 16_384  # as many as a spreadsheet has
_OPEN_QUOTE = 'a quote opens here and is not closed: close it, or write "" inside quotes'
_SHAPE = re.compile(r"\d+(\s*[x×,]\s*\d+){2}")
_COMMENT = re.compile(r"\s*#(?!(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!))")  # and not a spreadsheet's error
_ESCAPE = re.compile(r"^'(?='*[-=+@#])")  # keeps a spreadsheet from running a cell, and us from skipping its row


def find_header(text: str) -> tuple[int, str] | None:
    """The number of lines above the header, and its delimiter."""
    for above, line in enumerate(islice(io.StringIO(text), _MAX_TITLE_LINES)):
        for delimiter in ",;\t|":
            titles = [cell.strip().strip('"') for cell in line.split(delimiter, 1000)]
            if {"x", "w"} <= set(map(field_name, titles)) or size_columns.is_header(titles):
                return above, delimiter
    return None


def read(text: str, above: int, delimiter: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The line and the fields of each case."""
    lines = io.StringIO(text)
    for number, title in enumerate(islice(lines, above), 1):
        if len(_SHAPE.findall(title)) > 1 and not title.lstrip('" ').startswith("#"):
            raise LineError(number, f"this looks like a case, but stands above the header on line {above + 1}")
    (line, header), *rows = _rows(lines, above, delimiter)
    by_size = size_columns.is_header(header)
    names = list(map(size_columns.meaning if by_size else field_name, header))
    counts = Counter(names)
    try:
        if twice := [name for name in counts if name and counts[name] > 1]:
            raise ValueError(f"two columns are named {twice[0]}" + (", or mean that" if by_size else ""))
        if by_size:
            size_columns.check_header(header)
        for line, row in rows:
            cells = _rejoined(row, delimiter)
            if cells == header:  # as when two files are joined
                continue
            if by_size and cells[0].lower().rstrip("s:") in ("total", "sum"):  # its sums would pass for sizes
                warnings.warn(f"line {line}: the row {cells[0]} is left out", WorkloadWarning, 2)
                continue
            if any(cells[len(names) :]):
                hint = f"a value with a {delimiter!r} in it needs quotes or brackets"
                raise ValueError(f"it has {len(cells)} cells, and the header {len(names)}: {hint}")
            columns = enumerate(zip(names, cells, strict=False), 1)
            case = {name or f"column {place}": _ESCAPE.sub("", cell) for place, (name, cell) in columns if cell}
            yield line, size_columns.as_case(case) if by_size else case
    except ValueError as error:
        raise LineError(line, error) from None


def _rows(lines: Iterator[str], above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not blank or a comment."""
    start, count, width = 0, -1, 0
    taken: list[str] = []  # the lines of the row that is being read

    def fed() -> Iterator[str]:
        """Yields the lines. The reader asks for a further line of one row only while a quote is open."""
        nonlocal start
        for number, line in enumerate(lines, above + 1):
            if start or not width or not _COMMENT.match(line):
                start = start or number
                taken.append(line)
                yield line
        if start:
            raise LineError(start, _OPEN_QUOTE)

    try:
        for row in csv.reader(fed(), delimiter=delimiter, skipinitialspace=True):
            if len(row) > _MAX_COLUMNS:
                raise LineError(start, f"it has over {_MAX_COLUMNS:,} columns")
            if len(taken) > 1:
                _check_line_breaks(row, "".join(taken), start, delimiter, width)
            cells = list(map(str.strip, row))
            if cells and (any(cells[1:]) or (cells[0] and not _COMMENT.match(cells[0]))):
                check_count(count := count + 1)
                yield start, cells
                width = width or len(cells)
            start = 0
            taken.clear()
    except csv.Error as error:
        raise LineError(start, _OPEN_QUOTE if len(taken) > 1 else f"this is not CSV: {error}") from None


def _check_line_breaks(row: list[str], text: str, start: int, delimiter: str, width: int) -> None:
    """A cell may have line breaks, but two stray quotes must not hide the cases between them."""
    tidy = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    list(csv.reader(io.StringIO(tidy), delimiter=delimiter, skipinitialspace=True, strict=True))  # raises csv.Error
    inner = (line for cell in row for line in cell.split("\n")[1:])
    if width and any(line.count(delimiter) >= width - 1 and re.search(r"\d", line) for line in inner):
        warnings.warn(f"line {start}: a quoted cell holds a line that looks like a case", WorkloadWarning, 2)


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """Rejoins an unquoted value such as (3, 3), which the delimiter has cut in two."""
    joined: list[str] = []
    for cell in cells:
        if joined and re.fullmatch(r"(torch\.Size\()?[(\[][\d\s,;]{1,100}", joined[-1]):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined
