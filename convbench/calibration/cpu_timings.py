"""The file of a CPU's timings: gzipped CSV, with a row for each layer and number of threads."""

import csv
import gzip
import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from convkit import files
from convkit.calibration.cpu import PASSES
from convkit.problem import Problem
from convtrack.errors import TrackError

SUFFIX = ".csv.gz"

_SHAPES = ("x", "w", "stride", "padding", "dilation", "output_padding")
_TIMES = {f"{which} {side} us": (which, side) for which in PASSES for side in ("torch", "mkldnn", "thnn")}
_COLUMNS = ["processor", "torch", "threads", "family", *_SHAPES, "groups", "dtype", "bias", "layout", "transposed"]
_COLUMNS += ["torch picks", *_TIMES]


@dataclass(frozen=True)
class Timing:
    processor: str
    torch_version: str
    threads: int
    family: str
    problem: Problem
    torchs: str  # the backend that torch picks
    seconds: dict[str, dict[str, float]]  # for each pass that was timed, of "torch" and of each candidate


def read(path: Path) -> list[Timing]:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
            return [_timing(row) for row in csv.DictReader(file)]
    except (
        gzip.BadGzipFile,
        zlib.error,
        csv.Error,
        AttributeError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        raise TrackError(f"{path} is damaged, or holds no CPU timings ({error!r}): move it away") from None


def add(path: Path, timings: Sequence[Timing]) -> None:
    """Appends to the file, which is replaced atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(files.cache_folder() / "timings.lock"):
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        if not path.exists():
            table.writerow(_COLUMNS)
        table.writerows(map(_row, timings))
        earlier = path.read_bytes() if path.exists() else b""
        files.write_bytes(path, earlier + gzip.compress(text.getvalue().encode(), mtime=0))


def _row(timing: Timing) -> list[object]:
    p = timing.problem
    shapes = ("x".join(map(str, getattr(p, name))) for name in _SHAPES)
    layer = [*shapes, p.groups, p.dtype, int(p.bias), p.layout, int(p.transposed)]
    seconds = (timing.seconds.get(which, {}).get(side) for which, side in _TIMES.values())
    times = [f"{float(f'{each * 1e6:.3g}'):g}" if each else "" for each in seconds]
    return [timing.processor, timing.torch_version, timing.threads, timing.family, *layer, timing.torchs, *times]


def _timing(row: dict[str, str]) -> Timing:
    x, w, stride, padding, dilation, extra = (tuple(int(n) for n in row[name].split("x") if n) for name in _SHAPES)
    options = int(row["groups"]), row["dtype"], row["bias"] == "1", row["layout"], row["transposed"] == "1", extra
    seconds: dict[str, dict[str, float]] = {}
    for column, (which, side) in _TIMES.items():
        if row[column]:
            seconds.setdefault(which, {})[side] = float(row[column]) / 1e6
    if not all("torch" in times and all(0 < time < 1e6 for time in times.values()) for times in seconds.values()):
        raise ValueError("a time is missing or impossible")
    problem = Problem(x, w, stride, padding, dilation, *options)
    about = row["processor"], row["torch"], int(row["threads"]), row["family"]
    return Timing(*about, problem, row["torch picks"], seconds)
