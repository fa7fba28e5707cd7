"""Tests the upgrades in the history: runs one commit under old and new versions, and narrows down to one package."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from ..analysis.alerts import Alert
from ..analysis.findings import Finding
from ..analysis.overview import Analysis
from ..analysis.releases import Crossing
from ..errors import TrackError
from ..measure.client import Build
from ..measure.environments import Site, compare, site_of
from ..measure.pip import NotInstallableError
from ..measure.releases import Overlay, Releases
from ..measure.suite import Case
from ..series import Series
from ..store import comparisons
from ..upgrade import Bump, Upgrade, in_order
from ..verdict import THRESHOLD, Status, Verdict
from . import release_bisect
from .confirm import MAX_TRIES, Confirmer, Wanted

_LEAST_TESTED_STEP = 0.05  # a step of this size at a change of versions is tested, even where it may be noise


def confirm_all(confirmer: Confirmer, wanted: Wanted, thorough: bool = True, weak: bool = True) -> None:
    """Confirms the releases at which a series moved, then the commits, and if `thorough` then the other releases."""
    releases = ReleaseConfirmer(confirmer)
    releases.confirm(wanted, thorough=False)
    confirmer.confirm(wanted, thorough, weak)
    if thorough and weak:
        releases.confirm(wanted)


class ReleaseConfirmer:
    """Tests upgrades on a `Confirmer`'s branch and in its time.

    It stores each comparison, and repeats no decided one.
    """

    def __init__(self, confirmer: Confirmer) -> None:
        self._confirmer, self._checker, self._branch = confirmer, confirmer.checker, confirmer.branch
        self._project, self._say = confirmer.checker.project, confirmer.say
        # tried by this command, even if the release could not be installed
        self._tried: set[tuple[Upgrade, Series]] = set()

    def confirm(self, wanted: Wanted = bool, thorough: bool = True) -> None:
        """Tests the changes of versions at which a series moved, newest first. `thorough` adds all the others."""
        known, places = Analysis(self._project, self._branch), defaultdict(list)
        for crossing in known.releases.crossings:
            f = crossing.finding
            moved = not f.weak or abs((f.ratio or 1) - 1) > _LEAST_TESTED_STEP
            ours = f.machine == self._checker.machine or (not f.weak and f.change.bad)
            if wanted(f) and (thorough or moved) and ours and self._is_open(known, crossing):
                places[f.head, f.base, f.machine].append(crossing)
        for (head, *_), crossings in sorted(places.items(), reverse=True):
            if cases := {case: c for c in crossings if (case := self._confirmer.case_of(c.finding))}:
                self._test(known, self._branch.commits[head], cases)

    def narrow(self, alert: Alert) -> None:
        """Narrows an alert to one package, and then to one of the releases that the upgrade skipped."""
        proved = [f for f in alert.findings if f.open and f.tested and f not in alert.settled]
        slow = {case: f.ratio or 2 for f in proved if (case := self._confirmer.case_of(f))}
        if not slow:
            self._say(f"Alert {alert.id} has no confirmed series that this machine can measure")
            return
        try:
            with site_of(self._checker, alert.head, self._say) as site:
                site.releases.fetch(alert.upgrade.old)
                site.releases.fetch(alert.upgrade.new)
                groups = _groups(alert.upgrade, site.releases)
                for fewest, cases in self._narrowed(site, alert.head, groups, alert.upgrade.new, slow):
                    if len(fewest) == 1:
                        self._bisect(site, alert.head, fewest[0].bumps[0], cases)
        except NotInstallableError as error:
            self._say(f"Warning: alert {alert.id} is not narrowed: {error}")

    def _bisect(self, site: Site, commit: str, bump: Bump, slow: dict[Case, float]) -> None:
        if release_bisect.releases_between(site.releases, *bump):
            terms = self._checker.terms(seconds=self._confirmer.seconds)
            found = release_bisect.search(site, *bump, list(slow), terms, self._say)
            if found.slower:
                upgrade = Upgrade.between(found.before.versions, found.after.versions).led_by(bump.name)
                self._compare(site.build, (found.before, found.after), upgrade, commit, list(slow), slow)

    def _is_open(self, known: Analysis, crossing: Crossing) -> bool:
        f, environment = crossing.finding, self._checker.builder.environment_name
        if (crossing.upgrade, f.series) in self._tried or (self._project.has_matrix and f.environment != environment):
            return False
        return self._is_undecided(known, f, crossing.upgrade)

    def _is_undecided(self, known: Analysis, finding: Finding, upgrade: Upgrade) -> bool:
        trials = (t for t in known.releases.trials(finding) if t.report.machine == self._checker.machine)
        earlier = [trial.verdict for trial in trials if upgrade.is_within(trial.upgrade)]
        return len(earlier) < MAX_TRIES and all(verdict.status is Status.UNDECIDED for verdict in earlier)

    def _test(self, known: Analysis, commit: str, crossings: dict[Case, Crossing]) -> None:
        upgrade = Upgrade.joined(crossing.upgrade for crossing in crossings.values())
        self._tried |= {(crossing.upgrade, case.series) for case, crossing in crossings.items()}
        if self._confirmer.budget.seconds < 1:
            self._confirmer.budget.left_out |= {(c.finding.head, case.series) for case, c in crossings.items()}
            return
        self._say(f"Testing {upgrade} at commit {commit[:8]}")
        try:
            with site_of(self._checker, commit, self._say) as site:
                # An old release may need a package that has since gone.
                loaded = {name: v for crossing in crossings.values() for name, v in crossing.loaded.items()}
                gone = loaded.keys() - site.releases.installed.versions.keys() - upgrade.new.keys()
                held = {name: loaded[name] for name in gone if self._can_install(site.releases, name, loaded[name])}
                usable = [b.name for b in upgrade.bumps if self._can_install(site.releases, b.name, b.old, b.new)]
                groups, held = _groups(upgrade.only(usable), site.releases), held | upgrade.only(usable).new
                findings = ((case, crossing.finding) for case, crossing in crossings.items())
                suspects = {case: f.ratio or 1 + THRESHOLD for case, f in findings if not f.weak}
                # The installable part of the upgrade may have been tested on an earlier night.
                cases = [
                    case for case, c in crossings.items() if self._is_undecided(known, c.finding, upgrade.only(usable))
                ]
                if groups and cases:
                    slow = self._slower_than_old(site, commit, groups, held, cases, suspects)
                    list(self._narrowed(site, commit, groups, held, slow))
        except TrackError as error:
            self._say(f"Warning: {upgrade} is not tested: {error}")

    def _can_install(self, releases: Releases, name: str, *versions: str) -> bool:
        try:
            for version in versions:
                releases.fetch({name: version})
        except NotInstallableError as error:
            self._say(f"Warning: {name} is not tested: {error}")
            return False
        return True

    def _narrowed(
        self, site: Site, commit: str, groups: list[Upgrade], held: Mapping[str, str], slow: dict[Case, float]
    ) -> Iterator[tuple[list[Upgrade], dict[Case, float]]]:
        """Halves the groups for as long as one half is slower by itself.

        Yields the fewest groups that slow each case.
        """
        left, middle = dict(slow), len(groups) // 2
        for half in (groups[:middle], groups[middle:]) if slow and middle else ():
            still = self._slower_than_old(site, commit, half, held, list(slow), slow)
            left = {case: ratio for case, ratio in left.items() if case not in still}
            yield from self._narrowed(site, commit, half, held, still)
        if left:
            yield groups, left

    def _slower_than_old(
        self,
        site: Site,
        commit: str,
        groups: list[Upgrade],
        held: Mapping[str, str],
        cases: list[Case],
        suspects: dict[Case, float],
    ) -> dict[Case, float]:
        """The cases that are slower with the `held` versions than with these groups at their old ones."""
        upgrade = Upgrade.joined(groups)
        overlays = site.releases.of_versions({**held, **upgrade.old}), site.releases.of_versions(held)
        bad = {
            (v.series, v.metric): v
            for v in self._compare(site.build, overlays, upgrade, commit, cases, suspects)
            if v.bad
        }
        return {case: v.ratio or 2 for case in cases if (v := bad.get((case.series, case.metric.name)))}

    def _compare(
        self,
        build: Build,
        overlays: tuple[Overlay, Overlay],
        upgrade: Upgrade,
        commit: str,
        cases: list[Case],
        suspects: dict[Case, float],
    ) -> list[Verdict]:
        self._say(f"Comparing {upgrade} on {len(cases)} series")
        budget, checker = self._confirmer.budget, self._checker
        limits: dict[str, Any] = {"seconds": self._confirmer.seconds, "deadline": budget.end}
        verdicts, _ = compare([each.on(build) for each in overlays], cases, checker.terms(suspects=suspects, **limits))
        tried = [v for v in verdicts if v.pairs or v.status is not Status.UNDECIDED]
        budget.left_out |= {(self._branch.positions[commit], v.series) for v in verdicts if v not in tried}
        report = comparisons.Report(*upgrade.sides, checker.machine, THRESHOLD, [], tried, commit=commit)
        if tried:
            comparisons.store_upgrade(self._project, replace(report, environment=checker.builder.environment_name))
        return verdicts


def _groups(upgrade: Upgrade, releases: Releases) -> list[Upgrade]:
    """The packages that must move together, since a version of one rules out a version of another."""

    def pins(a: Bump, b: Bump) -> bool:
        needs: list[Requirement] = [r for v in (a.old, a.new) for r in releases.requirements_of(a.name, v)]
        about = (need.specifier for need in needs if need.name == b.name)
        return any(not each.contains(in_order(v), prereleases=True) for each in about for v in (b.old, b.new))

    pairs = {(a, b) for a in upgrade.bumps for b in upgrade.bumps if a != b and pins(a, b)}
    groups: list[list[Bump]] = []
    for bump in upgrade.bumps:
        tied = [group for group in groups if any({(bump, b), (b, bump)} & pairs for b in group)]
        groups = [group for group in groups if group not in tied] + [[b for group in tied for b in group] + [bump]]
    pinned = {b for _, b in pairs}
    return [Upgrade(tuple(sorted(group, key=lambda bump: bump in pinned))) for group in groups]
