"""Named problems, read from a built-in suite, JSON, CSV, benchdnn's shapes or MIOpenDriver's command lines."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from convtrack.errors import TrackError

from . import benchdnn, json_file, miopen, table
from .cases import FIELDS, LineError, Workload, WorkloadWarning, check_not_misspelt, parse_case, parse_problem

__all__ = ["SUITES", "Workload", "WorkloadError", "WorkloadWarning", "load", "parse_problem", "suites", "to_json"]

SUITES = Path(__file__).with_name("suites")
FOLDER = "benchmarks/workloads"  # of users' suites, in a checkout
MAX_BYTES = 20 * 10**6
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]  # cp1252 is what Excel saves in the West


class WorkloadError(TrackError, ValueError):
    """A workload file cannot be read. The message names the file, the line and the cause."""


def _suite_files(root: Path | None) -> dict[str, Path]:
    """The suites' files. The built-in ones come first, and so keep their names."""
    nearest = (folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / FOLDER).is_dir())
    root = root or next(nearest, SUITES.parents[2])
    found: dict[str, Path] = {}
    for path in (path for folder in (SUITES, root / FOLDER) for path in sorted(folder.glob("*"))):
        if path.is_file() and not path.name.startswith(".") and not path.name.endswith(("~", ".md")):
            found[next(name for name in (path.stem, path.name, f"{path.name}~") if name not in found)] = path
    return found


def suites(root: Path | None = None) -> list[str]:
    """The built-in suites, and those of the checkout at `root`, by default the one that this runs in."""
    return list(_suite_files(root))


def load(source: str | Path, root: Path | None = None, transposed: bool = False) -> list[Workload]:
    """Loads the cases of a suite, given by name, or of a file, whose format is detected from its content.

    `transposed` says that a benchdnn file has deconvolutions.
    """
    path = _suite_files(root).get(source, Path(source)) if isinstance(source, str) else source
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise WorkloadError(f"{source}: {error.strerror}; the built-in suites are {', '.join(suites())}") from None
    if len(raw) > MAX_BYTES:
        raise WorkloadError(f"{source} is over {MAX_BYTES // 10**6} MB: split it")
    try:
        workloads, ignored = _parse(_read(_decoded(raw), transposed))
    except LineError as error:
        raise WorkloadError(f"{source}, {error}") from None
    except ValueError as error:
        raise WorkloadError(f"{source}: {error}") from None
    for name, line in list(ignored.items())[:20]:
        warnings.warn(f"{source}, line {line}: {name} is no field of a case, and is left out", WorkloadWarning, 2)
    return workloads


def to_json(workloads: Iterable[Workload]) -> str:
    """A workload file, with one case on each line."""
    return "[\n" + ",\n".join(json.dumps(case.as_json(), ensure_ascii=False) for case in workloads) + "\n]\n"


def _decoded(raw: bytes) -> str:
    if raw.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ValueError("it is a spreadsheet or an archive: save it as CSV")
    # Shapes such as 1×3×8×8 look like no language, so the threshold is lax, and our order ranks the readings.
    readings = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1)
    if (text := min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)) is None:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(text).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _read(text: str, transposed: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    if benchdnn.recognises(text) and not table.find_header(text) and not miopen.recognises(text):
        return benchdnn.read(text, transposed)
    if transposed:
        raise ValueError("--transposed is for benchdnn files: in this one, each case says whether it is transposed")
    start = text.lstrip()[:200].replace("\n", " ").replace(" ", "").replace("\t", "")
    if start.startswith(("[{", "{", "[]")) and (json_file.has_shapes(text) or not miopen.recognises(text)):
        return json_file.read(text)
    if header := table.find_header(text):
        return table.read(text, *header)
    if miopen.recognises(text):
        return miopen.read(text)
    if start.startswith("["):
        return json_file.read(text)
    if start and not re.search(r"^[ \t]*[^#\s]", text, re.MULTILINE):
        raise ValueError("it has only comments")
    formats = (
        "JSON, CSV with a header that names x and w or N, C, H, W, K, R and S, benchdnn shapes or MIOpenDriver lines"
    )
    raise ValueError(f"it is not {formats}" if start else "it is empty")


def _parse(cases: Iterator[tuple[int, dict[str, Any]]]) -> tuple[list[Workload], dict[str, int]]:
    """The workloads, and the first line of each field that was left out."""
    workloads, known = [], set(FIELDS)
    lines: dict[str, int] = {}
    ignored: dict[str, int] = {}
    for number, (line, case) in enumerate(cases, 1):
        try:
            for name in sorted(case.keys() - known):
                check_not_misspelt(name)
                ignored[name] = line
                known.add(name)
            workload = parse_case(case, number)
        except ValueError as error:
            raise LineError(line, f"case {number} ({str(case.get('name') or 'no name')[:80]}): {error}") from None
        if workload.name in lines:
            raise LineError(line, f"the name {workload.name} is already used on line {lines[workload.name]}")
        lines[workload.name] = line
        workloads.append(workload)
    if not workloads:
        raise ValueError("it has no cases")
    return workloads, ignored
