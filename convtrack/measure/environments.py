"""Compares two environments at one commit, where `check` compares two commits in one environment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .. import locks
from ..errors import TrackError
from ..series import Series
from ..verdict import Verdict
from . import installed, releases
from .check import Checker
from .client import Build, NotMeasuredError
from .comparison import Comparison, Progress, Terms, unwatched
from .releases import Releases
from .side import Version
from .suite import Case


class Site(NamedTuple):
    """A build, and the other releases that can be laid over its environment."""

    build: Build
    releases: Releases


class Compared(NamedTuple):
    verdicts: list[Verdict]
    base_values: dict[Series, float]  # the median of each series in the first build


def compare(builds: Sequence[Build], cases: list[Case], terms: Terms, progress: Progress = unwatched) -> Compared:
    """Returns a verdict on each case.

    No profile can tell what an environment changes, so every case is sampled fully.
    """
    with locks.scratch() as folder:
        comparison = Comparison([[Version(build, folder) for build in builds]], terms)
        return Compared(comparison.run(cases, progress), comparison.base_values)


def build_of(checker: Checker, commit: str | None) -> Build:
    """Builds a commit in the checker's environment. The next build there, as for listing benchmarks, invalidates it."""
    try:
        return checker.builder.build("head", commit)
    except NotMeasuredError as error:
        what = commit[:8] if commit else "the working tree"
        raise TrackError(f"{what} cannot be measured in {checker.builder.environment_name}: {error.detail}") from None


@contextmanager
def site_of(checker: Checker, commit: str | None, say: Callable[[str], None]) -> Iterator[Site]:
    build, project = build_of(checker, commit), checker.project
    with releases.opened(build.python, installed.in_build(build, project.name), project.env_dir / "releases", say) as r:
        yield Site(build, r)
