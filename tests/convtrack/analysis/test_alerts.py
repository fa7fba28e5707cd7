"""From stored results and comparisons to alerts, on generated histories in real repositories."""

import json
import time

import pytest

from convbench.tracking import naming
from convtrack.analysis.overview import Analysis, Overview
from convtrack.project import Project
from convtrack.report import alert_view, github
from convtrack.report.site import charts
from convtrack.report.site.suite import Suite
from convtrack.series import plain_series
from convtrack.store import comparisons
from convtrack.store.comparisons import Report
from convtrack.verdict import Status, Verdict
from tests.fixtures.generated import add_commits, add_results, add_series
from tests.fixtures.toy import Toy

A, B = "cpu/a/mkldnn", "cpu/b/mkldnn"


class Story:
    def __init__(self, box):
        self.box = box
        self.commits = add_commits(box, [f"Commit {number} by @someone" for number in range(30)])

    def measure(self, numbers=range(30), level=lambda case, number: 1.0, **options):
        add_results(self.box, {n: self.commits[n] for n in numbers}, ["a", "b", "c"], level, **options)

    def compare(self, base, head, status, ratio=1.0, machine="generated", series=A, pairs=8):
        verdicts = [Verdict(naming.series_named(series), Status(status), ratio, ratio - 0.01, ratio + 0.01, pairs)]
        comparisons.store(
            Project.find(self.box.root), Report(self.commits[base], self.commits[head], machine, 0.02, [], verdicts)
        )

    @property
    def status(self):
        return Analysis(Project.find(self.box.root), hints=True)

    @property
    def told(self):
        """Each slowdown as its last commit's number, its state and its series."""
        return [
            (self.commits.index(a.head), a.state, list(map(str, a.series)))
            for a in self.status.alerts
            if not a.improvement
        ]


@pytest.fixture
def story(box):
    return Story(box)


def step(at, factor=1.2, cases="a", until=99):
    return lambda case, number: factor if case in cases and at <= number < until else 1.0


def test_cases_that_moved_at_one_commit_form_one_alert_and_the_worst_comes_first(story):
    story.measure(level=lambda case, n: step(10, 1.1, "ab")(case, n) * step(20, 1.5, "c")(case, n))
    worst, other = story.told
    assert worst == (20, "suspected", ["cpu/c/mkldnn"])
    assert (other[0], sorted(other[2])) == (10, [A, B])


def test_the_newest_commit_alone_can_be_a_suspect(story):
    story.measure(level=step(29))
    assert story.told == [(29, "suspected", [A])]


def test_a_later_commit_closes_an_alert_only_if_it_undoes_it(story):
    story.measure(
        level=lambda case, n: (
            step(10, 1.4, "a", 20)(case, n) * step(10, 1.2, "b")(case, n) * step(10, 1.2, "b", 20)(case, n)
        )
    )
    [alert] = story.status.open_alerts
    assert {f.series.name: f.state for f in alert.findings} == {A: "fixed", B: "suspected"}


def test_a_suspect_closes_when_its_benchmark_leaves_the_suite_and_a_proof_does_not(story):
    story.measure(range(20), lambda case, n: step(5)(case, n) * step(10, 1.5, "b")(case, n))
    story.compare(9, 10, "slower", 1.5, series=B)
    listing = story.box.root / "results/benchmarks.json"
    listing.write_text(json.dumps({"version": 2, "other": {"name": "other", "params": []}}))
    assert story.told == [(10, "confirmed", [B]), (5, "suspected", [A])]  # the list may be stale
    add_series(story.box, story.commits[25], {"overhead/tiny-cpu/thnn": {"time": 1e-5}})
    assert story.told == [(10, "confirmed", [B]), (5, "removed", [A])]
    assert len(story.status.open_alerts) == 1


def test_no_open_alerts_is_not_said_of_what_was_not_measured(story):
    story.measure(range(10))
    done = story.box.run("convkit", "regressions")
    assert (done.returncode, done.stdout) == (0, "No open alerts.\n") and "not measured lately" in done.stderr
    for arguments in (["--bench", "misspelt"], ["HEAD~5..HEAD"]):
        done = story.box.run("convkit", "regressions", *arguments)
        assert done.returncode == 2 and "has a result for these commits" in done.stderr


def test_a_failure_is_flagged_and_then_fixed(story):
    story.measure(range(15), step(10, None))
    assert story.status.open_alerts[0].findings[0].kind == "failed"
    story.measure(range(15, 30))
    assert story.told == [(10, "fixed", [A])]


@pytest.mark.parametrize("change", [{"torch": "2.14.1"}, {"driver": "2"}, {"machine": "other"}, {"stamp": "new-case"}])
def test_a_new_setup_is_never_blamed_on_a_commit(story, change):
    story.measure(range(15), started=time.time() - 60)
    story.measure(range(15, 30), step(0, 2), **change)
    assert story.told == []
    shown = [name for setup in story.status.setup_changes for name in setup.versions]
    assert shown == [name for name in change if name in ("torch", "driver")]


def test_a_step_under_a_new_harness_becomes_an_alert_once_confirmed(story):
    story.measure(range(15))
    story.measure(range(15, 30), step(0, 2), stamp="new-case")
    assert A in [hint.series.name for hint in story.status.hints]
    story.compare(14, 15, "slower", 2)
    assert story.told == [(15, "confirmed", [A])]


@pytest.mark.parametrize(
    ("verdict", "state"), [("slower", "confirmed"), ("same", "refuted"), ("undecided", "suspected")]
)
def test_a_comparison_settles_a_suspect(story, verdict, state):
    story.measure(level=step(10))
    story.compare(9, 10, verdict, 1.2)
    assert story.told == [(10, state, [A])]


def test_a_refuted_series_is_not_counted_in_an_alerts_title(story):
    story.measure(level=step(10, cases="ab"))
    story.compare(9, 10, "slower", 1.2)
    story.compare(9, 10, "same", series=B)
    (alert,) = story.status.alerts
    view = alert_view.of_alert(Project.find(story.box.root), alert)
    assert view.title.endswith(A)
    assert [(row.state, row.change) for row in view.rows] == [("confirmed", "+20.0% time"), ("refuted", "+0.0% time")]
    assert view.rows[1].why.startswith("the stored points had suggested +")


def test_a_comparison_cannot_dismiss_points_that_differ_tenfold(story):
    story.measure(level=step(10, 10), footprint=lambda number: "one")
    story.compare(9, 10, "same")
    [alert] = story.status.open_alerts
    assert alert.head == story.commits[10] and "an interleaved comparison does not" in alert.findings[0].change.detail
    [row] = (
        line for line in story.box.run("asv", "compare", *story.commits[9:11]).stdout.splitlines() if "'a', 'mk" in line
    )
    assert "suspected slower; the stored points differ grossly" in row


def test_compare_says_why_its_ratio_is_not_that_of_the_two_times(story):
    story.measure(footprint=str)
    story.compare(9, 10, "slower", 3)
    table = story.box.run("asv", "compare", *story.commits[9:11], "--only-changed").stdout
    assert "3.00" in table and "the ratio is from runs in turn, and the two values from separate ones" in table


def test_a_noisy_comparison_can_still_refute_a_large_suspect(story):
    story.measure(level=step(10, 2))
    story.compare(9, 10, "undecided", 1.03)
    assert story.told == [(10, "refuted", [A])]


def test_other_hardware_cannot_refute_or_close_an_alert(story):
    story.measure(level=step(10))
    story.compare(9, 10, "same", machine="other")
    story.compare(9, 29, "same", machine="other")
    [alert] = story.status.open_alerts
    assert "not retested where it was measured" in alert.findings[0].change.detail


def test_one_slowdown_seen_by_three_machines_is_one_alert(story):
    for turn, name in enumerate("xyz"):
        story.measure(range(turn, 30, 3), step(16), machine=name)
    story.compare(15, 16, "slower", 1.2, machine="y")
    assert story.told == [(16, "confirmed", [A])]


@pytest.mark.parametrize(
    ("often", "seldom", "heads"),
    [
        ({0: 50, 9: 50, 10: 80, 20: 80}, 80, [10]),
        ({0: 50, 9: 50, 10: 120, 14: 120, 15: 80}, 80, [10]),
        ({0: 50, 9: 50, 10: 80, 20: 80}, 120, [10, 25]),  # more has happened than the other machine saw
        ({0: 50, 9: 50, 10: 80, 26: 50}, 80, [10, 25]),  # the fix has not been seen on this machine
    ],
)
def test_a_machine_that_comes_back_raises_no_second_alert_on_a_count(story, often, seldom, heads):
    for name, counts in {"often": often, "seldom": {0: 50, 25: seldom}}.items():
        for number, count in counts.items():
            add_series(story.box, story.commits[number], {"kernels/dense": {"registers": count}}, machine=name)
    assert sorted(head for head, *_ in story.told) == heads


def test_a_slowdown_proved_over_many_commits_is_not_blamed_on_one_of_them(story):
    story.compare(9, 10, "slower", 1.5)
    story.compare(3, 20, "slower", 1.2, series=B)
    assert story.told == [(10, "confirmed", [A]), (20, "confirmed", [B])]


@pytest.mark.parametrize(("machine", "factor"), [("seldom", 1.5), ("generated", None)], ids=["slower", "failed"])
def test_a_gap_is_not_blamed_on_an_alert_of_another_machine_or_kind_that_lies_in_it(story, machine, factor):
    story.measure([0, 1, 2, 3, 25, 26, 27], step(20, factor, cases="b"), machine=machine)
    story.compare(9, 10, "slower", 1.5)
    assert sorted(story.told) == [(10, "confirmed", [A]), (25, "suspected", [B])]


@pytest.mark.parametrize("against_the_baseline", [("same", 1.0), ("faster", 0.8)])
def test_an_earlier_gain_does_not_pay_for_a_slowdown(story, against_the_baseline):
    story.measure(level=lambda case, n: step(5, 0.7)(case, n) * step(20, 1.2)(case, n))
    story.compare(0, 29, *against_the_baseline)
    assert story.told == [(20, "suspected", [A])]
    story.compare(19, 20, "slower", 1.2)
    assert story.told == [(20, "confirmed", [A])]


def test_a_step_or_a_drift_is_not_blamed_on_a_neighbours_commit(story):
    """One series steps at 14. Another dips there and steps at 15, and a third drifts all the while."""

    def level(case, n):
        if case == "a":
            return 1.1 if n >= 14 else 1
        if case == "b":
            return 2.5 if n >= 15 else 0.6 if n == 14 else 1
        return 1.01 ** min(20, max(0, n - 5))

    story.measure(level=level)
    told = {series[0]: (head, len(series)) for head, _, series in story.told}
    assert (told[A], told[B]) == ((14, 1), (15, 1)) and told["cpu/c/mkldnn"][0] > 20


def test_without_footprints_the_library_is_named_before_tests_and_docs(tmp_path):
    toy = Toy(tmp_path / "project", "def track_cost(): return toy.cost('it')")
    for name in ("docs/conf.py", "README.md", *(f"tests/test_{number}.py" for number in range(9))):
        toy.write(name, "def a(): pass\ndef b(): pass\ndef c(): pass\n")
    toy.write("sources/fast.c", "int f;")
    base, head = toy.repo.head.commit.hexsha, toy.commit(it=2)
    project = Project.find(toy.folder)
    change = Verdict(plain_series("speed.track_cost"), Status.SLOWER, 2.0, metric="value")
    comparisons.store(project, Report(base, head, "machine", 0.02, [], [change]))
    [alert] = Analysis(project).alerts
    changed = alert_view.changed_code(project, alert)
    assert changed[:2] == ["sources/__init__.py: top level", "sources/fast.c"] and len(changed) == 13


def test_a_damaged_or_newer_file_is_named_and_the_rest_is_used(story):
    story.measure(level=step(10))
    first, second = sorted(
        (story.box.root / "results").glob("*/*-hostenv*"),
        key=lambda p: p.name[:8] not in (story.commits[0][:8], story.commits[1][:8]),
    )[:2]
    first.write_text(first.read_text()[:100])
    second.write_text(second.read_text().replace('"format": 1', '"format": 2'))
    assert story.told == [(10, "suspected", [A])]
    assert [path.name in " ".join(story.status.history.warnings) for path in (first, second)] == [True, True]


def test_a_decision_survives_new_results_and_a_bisect(story):
    box = story.box
    story.measure([0, 1, 2, 3, 20, 21], step(10))
    assert box.run("convkit", "regressions").returncode == 1
    box.run("convkit", "triage", story.commits[20][:8], "accepted", "--note", "worth it").check_returncode()
    story.measure(range(22, 30), step(10))
    story.compare(9, 10, "slower", 1.2)
    done = box.run("convkit", "regressions", "--all")
    assert done.returncode == 0
    assert f"Alert {story.commits[10][:8]}, confirmed" in done.stdout
    assert "worth it" in done.stdout

    story.compare(14, 15, "slower", 1.1, series=B)
    assert [list(map(str, alert.series)) for alert in story.status.open_alerts] == [[B]]
    box.run("convkit", "triage", story.commits[10][:8], "working").check_returncode()
    assert len(story.status.open_alerts) == 2


def test_a_decision_covers_its_own_series_at_about_their_size(story):
    story.compare(9, 10, "slower", 1.03)
    story.box.run("convkit", "triage", story.commits[10][:8], "accepted").check_returncode()
    assert story.status.open_alerts == []
    story.compare(9, 10, "wrong", machine="gpu", series=B)
    [alert] = story.status.open_alerts
    assert (alert.findings[0].series.name, alert.triage.decision) == (B, "accepted")
    story.box.run("convkit", "triage", alert.id, "accepted").check_returncode()
    assert story.status.open_alerts == []
    story.compare(9, 10, "slower", 1.5, pairs=30)
    assert [alert.findings[0].ratio for alert in story.status.open_alerts] == [1.5]


def test_a_chart_shows_a_comparison_only_once_there_is_one(story):
    def chart():
        [alert], keys = (known := story.status).open_alerts, list(known.tracks)
        return charts.of_alert(known, Suite(known.project, {}), alert, keys)

    story.measure(level=step(10))
    assert "measured" not in chart()
    story.compare(9, 10, "slower", 1.2)
    assert chart()["measured"][1] / chart()["measured"][0] == pytest.approx(1.2)


def test_an_improvement_that_is_marked_as_noise_is_no_longer_claimed(story):
    story.compare(9, 10, "faster", 0.5)
    story.compare(9, 10, "faster", 0.8, series=B)
    story.compare(9, 10, "slower", 1.2, series="cpu/c/mkldnn")
    name = f"faster-{story.commits[10][:8]}"
    assert name in [alert["id"] for alert in story.box.json("regressions", "--all")["alerts"]]
    assert "is an improvement" in story.box.run("convkit", "triage", name, "accepted").stderr
    assert "for 1 of its 2 series" in story.box.run("convkit", "triage", name, "noise", "--bench", "/a/").stdout
    assert {a.findings[0].ratio: a.open for a in charts.shown(story.status.alerts)} == {1.2: True, 0.8: False}
    story.box.run("convkit", "triage", name, "noise").check_returncode()
    assert [a.findings[0].ratio for a in charts.shown(story.status.alerts)] == [1.2]


def test_alerts_that_end_at_one_commit_have_ids_of_their_own(story):
    story.compare(9, 10, "slower", 1.5)
    story.compare(3, 10, "slower", 1.2, series=B)
    head, base = story.commits[10][:8], story.commits[3][:8]
    assert [alert.id for alert in story.status.alerts] == [head, f"{head}-{base}"]
    story.box.run("convkit", "triage", head, "noise").check_returncode()
    assert [alert.id for alert in story.status.open_alerts] == [f"{head}-{base}"]


def test_results_comparisons_and_decisions_follow_equal_trees(story):
    story.measure(level=lambda case, n: step(10, 1.5)(case, n) * step(20, 1.5, "b")(case, n))
    story.compare(9, 10, "slower", 1.5)
    story.box.run("convkit", "triage", story.commits[20][:8], "accepted").check_returncode()
    story.box.repo.git.rebase("--force-rebase", "--signoff", story.commits[0])
    story.commits = story.box.repo.git.rev_list("--reverse", "-30", "HEAD").split()
    assert story.told == [(10, "confirmed", [A]), (20, "suspected", [B])]
    assert [alert.head for alert in story.status.open_alerts] == [story.commits[10]]


def test_a_step_and_a_fix_need_a_commit_that_changed_the_footprint(story):
    def footprint(number):
        return "old" if number < 5 else "new" if number < 25 else "newest"

    story.measure(level=step(12, 1.3, until=18), footprint=footprint)
    assert story.told == []
    story.compare(4, 5, "slower", 1.2)
    story.compare(4, 20, "same")
    assert story.told == [(5, "confirmed", [A])]
    story.compare(24, 25, "faster", 0.83)
    story.compare(4, 29, "same")
    assert story.told == [(5, "fixed", [A])]
    assert f"fixed by {story.commits[25][:8]}" in story.box.run("convkit", "regressions", "--all").stdout


def test_one_stray_point_is_no_alert_unless_it_is_gross(story):
    story.measure(level=lambda case, n: step(10, 1.5, "a", 11)(case, n) * step(20, 10, "b", 21)(case, n))
    assert story.told == [(20, "fixed", [B])]


def test_each_confirmed_alert_has_one_issue_which_closes_with_it(story, gh):
    def sync():
        list(github.sync_issues(Overview(Project.find(story.box.root))))
        return json.loads(gh.read_text())["issues"]

    story.measure([0, 1, 2, 3, 20, 21], step(10))
    assert sync() == []
    story.compare(3, 20, "slower", 1.2)
    assert [issue["state"] for issue in sync()] == ["open"]
    story.compare(9, 10, "slower", 1.2)
    [issue] = sync()
    assert story.commits[10][:8] in issue["title"]
    assert "@someone" not in issue["body"]
    for decision, state in ("accepted", "closed"), ("open", "open"):
        story.box.run("convkit", "triage", story.commits[10][:8], decision).check_returncode()
        assert [issue["state"] for issue in sync()] == [state]
    kept = gh.read_text()
    gh.write_text(json.dumps({"issues": [issue | {"state": "closed", "closed_by": {"login": "a-person"}}]}))
    assert [issue["state"] for issue in sync()] == ["closed"]
    gh.write_text(kept)
    story.compare(9, 29, "same")
    assert [issue["state"] for issue in sync()] == ["closed"]
