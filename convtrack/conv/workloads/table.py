"""CSV as people and spreadsheets save it. The header is the first row that names both x and w."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .cases import LineError, check_count, field_name

_MAX_TITLE_LINES = 50
_SHAPE = re.compile(r"\d+(\s*[x×,]\s*\d+){2}")


def find_header(text: str) -> tuple[int, str] | None:
    """The number of lines above the header, and its delimiter."""
    for above, line in enumerate(islice(io.StringIO(text), _MAX_TITLE_LINES)):
        for delimiter in ",;\t|":
            if {"x", "w"} <= {field_name(cell.strip().strip('"')) for cell in line.split(delimiter, 1000)}:
                return above, delimiter
    return None


def read(text: str, above: int, delimiter: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The line and the fields of each case."""
    lines = io.StringIO(text)
    for number, title in enumerate(islice(lines, above), 1):
        if len(_SHAPE.findall(title)) > 1 and not title.lstrip('" ').startswith("#"):
            raise LineError(number, f"this looks like a case, but stands above the header on line {above + 1}")
    header, *rows = _rows(lines, above, delimiter)
    names = [field_name(cell) for cell in header[1]]
    if twice := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
        raise LineError(header[0], f"two columns are named {twice[0]}")
    for line, row in rows:
        cells = _rejoined(row, delimiter)
        if cells == header[1]:  # as when two files are joined
            continue
        if any(cells[len(names) :]):
            hint = f"a value with a {delimiter!r} in it needs quotes or brackets"
            raise LineError(line, f"it has {len(cells)} cells, and the header {len(names)}: {hint}")
        columns = enumerate(zip(names, cells, strict=False), 1)
        yield line, {name or f"column {place}": cell for place, (name, cell) in columns if cell}


def _rows(lines: Iterator[str], above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """All but blank rows and comments."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line, count = above + 1, -1
    try:
        for row in reader:
            cells = row and list(map(str.strip, row))
            if cells and (any(cells[1:]) or (cells[0] and not cells[0].startswith("#"))):
                check_count(count := count + 1)
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"this is not CSV: {error}") from None


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """Puts together again an unquoted (3, 3), which the delimiter has cut."""
    joined: list[str] = []
    for cell in cells:
        if joined and re.fullmatch(r"(torch\.Size\()?[(\[][\d\s,;]{1,100}", joined[-1]):
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined
