"""From the versions in stored results, and comparisons of them, to alerts that blame no commit."""

import json
import shutil

import pytest

from convbench.tracking import naming
from convtrack.analysis.overview import Overview
from convtrack.project import Project
from convtrack.store import comparisons
from convtrack.store.comparisons import Report
from convtrack.upgrade import Upgrade
from convtrack.verdict import Status, Verdict
from tests.fixtures.generated import add_commits, add_results
from tests.fixtures.sandbox import CHECKOUT

SERIES = "cpu/a/mkldnn"


class Story:
    def __init__(self, box):
        self.box, self.commits, self.night = box, add_commits(box, ["Commit"] * 30), 0

    def measure(self, numbers, time=1.0, ratio=1.0, machine="generated", recorded=True, **versions):
        """A night's results, with these `versions`. torch's is in the environment's name."""
        self.night, versions = self.night + 1, {"torch": "2.0"} | versions
        commits = {number: self.commits[number] for number in numbers}
        add_results(self.box, commits, ["a"], machine=machine, torch=versions["torch"], started=self.night)
        for commit in commits.values():
            [path] = (self.box.root / "results" / machine).glob(f"{commit[:8]}-*torch{versions['torch']}.json")
            content = json.loads(path.read_text())
            for method, factor in (("time_conv", time), ("track_ratio", ratio)):
                content["results"][f"conv.Cpu.{method}"][0][0] *= factor
            content["convkit"]["dependencies"] = {"all": versions} if recorded else {}
            content["convkit"]["series"] = {
                n: note | {"dependencies": "all"} for n, note in content["convkit"]["series"].items()
            }
            path.write_text(json.dumps(content))

    def compare(self, base, head, status, ratio, **differences):
        verdict = Verdict(
            naming.series_named(SERIES), Status(status), ratio, ratio - 0.01, ratio + 0.01, 8, "", differences
        )
        store = comparisons.store_upgrade if " " in base else comparisons.store
        store(Project.find(self.box.root), Report(base, head, "generated", 0.02, [], [verdict]))

    @property
    def overview(self):
        return Overview(Project.find(self.box.root))

    @property
    def told(self):
        alerts = [alert for alert in self.overview.alerts if not alert.improvement]
        return sorted((str(alert.upgrade or self.commits.index(alert.head)), alert.state) for alert in alerts)


@pytest.fixture
def story(box):
    return Story(box)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_slower_torch_is_seen_across_environments_though_the_ratio_to_it_falls(story, recorded):
    story.measure(range(10), recorded=recorded)
    story.measure(range(10, 20), time=1.3, ratio=0.8, torch="2.1")
    [alert] = story.overview.alerts
    assert (alert.id, alert.state, alert.findings[0].metric.name) == ("torch-2.1", "suspected", "time")
    story.compare("torch 2.0", "torch 2.1", "slower", 1.3)
    assert story.told == [("torch 2.0 → 2.1", "confirmed")]
    story.measure(range(20, 25))
    assert story.told == [("torch 2.0 → 2.1", "fixed")]


def test_a_commit_is_suspected_again_once_the_release_beside_it_is_refuted(story):
    story.measure(range(10), numpy="1")
    story.measure(range(10, 20), 1.3, 1.3, numpy="2")
    assert story.told == [("numpy 1 → 2", "suspected")]
    story.compare("numpy 1", "numpy 2", "same", 1.0)
    assert story.told == [("10", "suspected"), ("numpy 1 → 2", "refuted")]


def test_a_commit_that_asks_for_the_release_has_the_alert(story):
    story.measure(range(10), numpy="1")
    story.measure(range(10, 20), 1.3, 1.3, numpy="2")
    story.compare(story.commits[9], story.commits[10], "slower", 1.3, numpy=["1", "2"])
    assert story.told == [("10", "confirmed")]


def test_a_harmless_release_hides_no_commit(story):
    story.measure(range(10), numpy="1")
    story.measure(range(10, 12), numpy="2")
    story.measure(range(12, 20), 1.3, 1.3, numpy="2")
    assert story.told == [("12", "suspected")]


def test_old_commits_that_are_measured_later_blame_the_release_too(story):
    story.measure(range(10, 20), numpy="1")
    story.measure(range(10), 1.3, 1.3, numpy="2")
    assert [(alert.id, alert.open) for alert in story.overview.alerts] == [("numpy-2", True)]


def test_the_entries_of_a_matrix_are_no_upgrade(story):
    config = story.box.root / "asv.conf.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"matrix": {"torch": ["2.0", "2.1"]}}))
    story.measure(range(10))
    story.measure(range(10), time=2, torch="2.1")
    assert not story.overview.analyses[0].releases.crossings


def test_a_release_that_comes_with_another_machine_is_there_to_be_tested(story):
    story.measure(range(10), machine="monday", numpy="1")
    story.measure(range(10, 12), time=2, numpy="2")
    overview = story.overview
    assert not overview.alerts and {str(c.upgrade) for c in overview.analyses[0].releases.crossings} == {"numpy 1 → 2"}


def test_a_comparison_of_torches_from_the_last_release_is_an_alert_too(story):
    story.measure(range(10))
    shutil.copytree(CHECKOUT / "tests/formats/results/upgrades", folder := story.box.root / "results/upgrades")
    [path] = folder.iterdir()
    content = json.loads(path.read_text())
    content["verdicts"] = [content["verdicts"][0] | {"status": "slower", "ratio": 1.5}]
    path.write_text(json.dumps(content | {"base": "torch 2.0, onednn 3.1", "head": "torch 2.1+cpu, onednn 3.2"}))
    [alert] = story.overview.open_alerts
    assert (alert.id, str(alert.upgrade)) == ("torch-2.1-cpu", "torch 2.0 → 2.1+cpu, onednn 3.1 → 3.2")


def test_a_decision_names_any_versions_in_one_word_and_holds_once_they_are_narrowed():
    wide = Upgrade.between({"a": "1!1.0", "b-c": "1@local"}, {"a": "1!1.10+cpu", "b-c": "2-->", "added": "1"})
    assert Upgrade.parse(*wide.pins) == wide and not {" ", ">"} & set("".join(wide.pins))
    assert wide.overlaps(Upgrade.parse("a 1!1.8", "a 1!1.9"))
    assert not wide.overlaps(Upgrade.parse("a 1!1.11", "a 1!1.12")) and not Upgrade.parse("0123abcd", "4567abcd")
