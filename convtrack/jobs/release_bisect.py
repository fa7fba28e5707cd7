"""Finds the first release of a package that is slower than an earlier one."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from packaging.version import Version

from ..errors import TrackError
from ..measure.comparison import Progress, Terms, unwatched
from ..measure.environments import Site, compare
from ..measure.pip import NotInstallableError
from ..measure.releases import Overlay, Releases
from ..measure.suite import Case
from ..report import wording
from ..verdict import Status, Verdict
from .bisect import halfway, side_of


class Found(NamedTuple):
    """The last good release and the first bad one. If no series is `slower`, they are the two that were given."""

    before: Overlay
    after: Overlay
    verdicts: list[Verdict]  # between the two that were given
    passed_over: list[str]  # the releases between `before` and `after`, of which one may be the first bad one

    @property
    def slower(self) -> list[Verdict]:
        return _slower(self.verdicts)

    def is_slower(self, case: Case) -> bool:
        return any((verdict.series, verdict.metric) == (case.series, case.metric.name) for verdict in self.slower)


def _slower(verdicts: list[Verdict]) -> list[Verdict]:
    """Returns the slower verdicts, worst first, and then the broken ones."""
    return sorted((v for v in verdicts if v.bad), key=lambda v: (v.status is not Status.SLOWER, v.rank))


def search(
    site: Site,
    name: str,
    good: str,
    bad: str,
    cases: list[Case],
    terms: Terms,
    say: Callable[[str], None],
    progress: Progress = unwatched,
) -> Found:
    """Compares the two releases, and bisects the releases between them by the series that slowed most.

    If no series is slower but one is broken, it finds the release that broke it.
    """
    releases, terms = site.releases, replace(terms, explain=False)
    good, bad = releases.named(name, good), releases.named(name, bad)
    if Version(good) >= Version(bad):
        raise TrackError(f"{name} {good} is not older than {bad}: name the good release first")
    between = releases_between(releases, name, good, bad)
    usable = [version for version, refusal in between.items() if not refusal]
    plan = f"about {len(usable).bit_length()} of the {wording.count(len(between), 'release')} between them"
    say(f"This needs {name} {good} and {bad}" + (f", and {plan}" if usable else ""))
    overlays = {version: releases.of_release(name, version) for version in (good, bad)}
    first = overlays[good].on(site.build)
    say(f"Comparing {name} {good} → {bad} on {len(cases)} series")
    verdicts, _ = compare([first, overlays[bad].on(site.build)], cases, terms, progress)
    if not (slower := _slower(verdicts)):
        return Found(overlays[good], overlays[bad], verdicts, [])

    worst = slower[0]
    say(f"{worst.series} is {wording.word(worst)}" + (f" ({wording.change(worst)})" if worst.ratio else ""))
    for version, refusal in between.items():
        if refusal:
            say(f"{name} {version}: passed over ({refusal})")
    [case] = (case for case in cases if (case.series, case.metric.name) == (worst.series, worst.metric))
    half = halfway(worst)
    terms = replace(terms, threshold=lambda series: half, suspects={case: (1 + half) ** 2})
    while left := [version for version in usable if Version(good) < Version(version) < Version(bad)]:
        usable.remove(middle := left[len(left) // 2])
        try:
            overlays[middle] = releases.of_release(name, middle)
        except NotInstallableError as error:
            say(f"{name} {middle}: passed over ({error})")
            continue
        [verdict], _ = compare([first, overlays[middle].on(site.build)], [case], terms)
        side = side_of(worst, verdict)
        say(f"{name} {middle}: {side} ({wording.change(verdict) or verdict.detail})")
        if side == "good":
            good = middle
        elif side == "bad":
            bad = middle
    unknown = [version for version in between if Version(good) < Version(version) < Version(bad)]
    return Found(overlays[good], overlays[bad], verdicts, unknown)


def releases_between(releases: Releases, name: str, good: str, bad: str) -> dict[str, str]:
    """Maps each final release between the two to the reason why it cannot be used, or "".

    It picks one build of each.
    """
    listed, (low, high) = releases.pip.releases(name), (Version(Version(end).public) for end in (good, bad))
    inside = (version for version in listed if low < Version(version.public) < high and not version.is_prerelease)
    chosen = (releases.most_alike(name, list(builds)) for _, builds in groupby(inside, lambda version: version.public))
    return {str(version): listed[version].refusal for version in chosen}
