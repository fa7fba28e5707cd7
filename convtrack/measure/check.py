"""Is this change slower?"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import machine
from ..analysis.verdicts import Verdict
from ..conv import series as all_series
from ..conv import workloads
from ..conv.series import Series
from ..repository import Repository, TrackError
from .client import Worker
from .comparison import Comparison, Progress, Version

THRESHOLD = 0.02
SECONDS = 80.0


@dataclass(frozen=True)
class Report:
    """`base` and `head` are commits, with None for the working tree, or else two versions of torch."""

    base: str
    head: str | None
    machine: str
    threshold: float
    files: list[str]
    verdicts: list[Verdict]

    @property
    def on_gpu(self) -> bool:
        return any(v.series.startswith("gpu/") and v.status != "not measured" for v in self.verdicts)


def matches(pattern: str | None, series: str) -> bool:
    """Whether `pattern` is found in "group/case/backend", or in the case's name alone."""
    case = series.partition("/")[2].rpartition("/")[0]
    return any(re.search(pattern or "", name) for name in (series, case))


def select(pattern: str | None = None, source: str | None = None) -> list[Series]:
    """The tracked series, or those of a workload file, that match `pattern`."""
    if source:
        cases = workloads.load(source)
        groups = all_series.groups_of(source) if source in workloads.suites() else ["cpu", "gpu"]
        found = [series for group in groups for series in all_series.of_cases(group, cases)]
    else:
        found = list(all_series.tracked().values())
    return requested(found, pattern)


def requested(found: list[Series], pattern: str | None) -> list[Series]:
    all_series.request_by_name([pattern or ""], found)
    found = [s for s in found if s.requested and matches(pattern, s.name)]
    if not found:
        raise TrackError(f"no case matches {pattern!r}; long and tuned series need CONVKIT_INCLUDE=long,tuned")
    return found


class Checker:
    """Compares commits of one repository. All its comparisons share a worker."""

    def __init__(self, repository: Repository, worker: Worker, folder: Path) -> None:
        self.repository, self._worker, self._folder = repository, worker, folder

    def check(
        self,
        base: str,
        head: str | None,
        series: list[Series],
        threshold: float = THRESHOLD,
        seconds: float = SECONDS,
        progress: Progress = lambda decided, total: None,
        explain: bool = True,
        family: int = 0,
    ) -> Report:
        old, new = (Version(self._worker, self.repository.export(commit, self._folder)) for commit in (base, head))
        comparison = Comparison(old, new, threshold, seconds, family)
        runnable = {s.name: s for s in series if machine.can_run(s)}
        verdicts = comparison.run(list(runnable.values()), progress)
        if explain:
            verdicts = comparison.explain(verdicts, runnable)
        verdicts += [
            Verdict(s.name, "not measured", detail="there is no GPU") for s in series if s.name not in runnable
        ]
        files = self.repository.changed_files(base, head)
        return Report(base, head, machine.hardware()["machine"], threshold, files, verdicts)


@contextmanager
def checker(repository: Repository) -> Iterator[Checker]:
    with Worker() as worker, tempfile.TemporaryDirectory(prefix="convkit-commits-") as folder:
        yield Checker(repository, worker, Path(folder))
