"""Histories as other projects have them: plain asv series, few points, and tags off the first-parent line."""

import random

import pytest

from convbench.tracking import naming
from convtrack.analysis.detection import of_track
from convtrack.analysis.evidence import Track, share_noise
from convtrack.analysis.overview import Analysis
from convtrack.project import Project
from convtrack.series import plain_series
from convtrack.store.history import Key, Point
from tests.fixtures.generated import add_results


def track_of(values, method="time_it", stamps=None, series=None):
    series = series or plain_series(method)
    points = [Point(n, value, stamp=stamps[n] if stamps else "") for n, value in enumerate(values)]
    return Track(Key("machine", "", series, next(iter(series.metrics))), points, range(len(points)))


def slowdowns(*arguments, **options):
    """Each as its position, its state and the position of its fix."""
    track = track_of(*arguments, **options)
    found = of_track(track, track.key.metric.threshold, False)
    return sorted((f.head, f.state, f.fixed_at) for f in found if f.kind == "slower" and not f.weak)


def near(value, count, noise=0.01):
    r = random.Random(0)
    return [value * r.gauss(1, noise) for _ in range(count)]


def test_a_slowdown_that_came_and_went_in_unequal_steps_is_fixed():
    found = slowdowns([60, 59, 140, 3600, 44, 48, 50, 52, 51])
    assert found and {(state, fix) for _, state, fix in found} == {("fixed", 4)}


def test_the_way_back_from_one_low_point_is_no_slowdown():
    assert [found for found in slowdowns([*near(40, 24), 44, 27.5, 37, 36.6, 37.4]) if found[1] != "fixed"] == []


@pytest.mark.parametrize(
    "values",
    [
        [31, 22, 250, 77, 88, 90, 108, 114],  # the step down from the spike is no fix
        [*near(40, 10), *near(20, 10), *near(30, 10)],  # an earlier gain does not pay for it
        [*near(40, 10), 4, 40, 40, 41],  # a gross gain was lost
    ],
)
def test_a_series_that_is_still_slower_stays_open(values):
    assert "suspected" in [state for _, state, _ in slowdowns(values)]


def with_dips(values, depth=0.6, at=(20, 21, 33, 34, 47, 58, 59, 66, 67)):
    """As a hosted runner gives them, which now and then lands on faster hardware."""
    return [value * depth if n in at else value for n, value in enumerate(values)]


@pytest.mark.parametrize("depth", [0.6, 0.02])
def test_the_way_back_from_a_series_usual_dips_is_no_slowdown_in_any_view(depth):
    values = with_dips(near(40, 69), depth)
    assert slowdowns(values) == []
    assert [track_of(values).between(*pair).status for pair in ((67, 68), (65, 66))] == ["undecided"] * 2


@pytest.mark.parametrize("count", [67, 68, 69])
def test_dips_neither_close_nor_hide_a_slowdown(count):
    assert slowdowns(with_dips([*near(40, 40), *near(48, count - 40)])) == [(40, "suspected", None)]
    assert slowdowns([*with_dips(near(40, count)), 60]) == [(count, "suspected", None)]


def test_among_dips_a_fix_and_a_lost_gain_are_still_seen():
    assert slowdowns(with_dips([*near(40, 12), *near(48, 28), *near(40, 29)])) == [(12, "fixed", 40)]
    assert (12, "suspected", None) in slowdowns(with_dips([*near(40, 4), *near(24, 8), *near(40, 57)]))


@pytest.mark.parametrize("before", [near(45, 12, 0.002), [45.0] * 12, [44.6] * 11 + [45.3]])
def test_a_lasting_step_in_peak_memory_just_over_the_threshold(before):
    values = [*before, 47.5, 47.45, 47.5, 47.2, 47.5, 47.45]
    assert slowdowns(values, "peakmem_it") == [(12, "suspected", None)]


def drifts(*rows, noise, count=40):
    """The rows with an open drift, among `count` unchanged series of five points. Those follow the given ones."""
    r, series = random.Random(0), plain_series("time_it")
    key = Key("machine", "", series, next(iter(series.metrics)))
    rows = [*rows, *([r.lognormvariate(0, noise) for _ in range(5)] for _ in range(count))]
    tracks = [Track(key, [Point(n, value) for n, value in enumerate(row)], range(len(row))) for row in rows]
    share_noise(tracks)
    return [n for n, t in enumerate(tracks) if any(f.open and f.is_drift for f in of_track(t, 0.02, False))]


def test_a_climb_over_five_points_is_suspected_where_the_machines_other_series_are_quiet():
    climbs, dip = ([100, 120, 131, 143, 141], [100, 101, 106, 124, 125]), [110, 105, 100, 85, 115]
    assert drifts(*climbs, dip, [70, 100, 100, 101, 101], noise=0.03) == [0, 1]
    assert drifts(*climbs, noise=0.15) == drifts(*climbs, noise=0.03, count=3) == []
    assert len(drifts(noise=0.1, count=500)) <= 2


def test_a_step_just_after_a_change_of_timer_is_found():
    values = [0.477, 0.475, 0.477, 0.479, 0.476, 0.478, 0.518, 0.519, 0.517, 0.520, 0.534]
    series = naming.series_named("operators/a/triton")
    assert (6, "suspected", None) in slowdowns(values, stamps="aaabbcccccc", series=series)
    assert (6, "suspected", None) not in slowdowns(values, stamps="aaabbbccccc", series=series)


@pytest.mark.parametrize("merged", [False, True])
def test_releases_off_the_first_parent_line_are_judged(box, merged):
    git, releases = box.repo.git, []
    for number in range(4):
        box.commit(f"Work for release {number}")
        git.checkout("-b", f"release-{number}")
        (box.root / "convkit/release.py").write_text(f"NUMBER = {number}\n")
        git.add("convkit")
        git.commit("--message", f"Release {number}")
        git.tag(f"v{number}")
        releases.append(box.repo.head.commit.hexsha)
        git.checkout("main")
        if merged:
            git.merge("--no-ff", "--strategy=ours", f"release-{number}")
    git.checkout("-b", "abandoned")
    abandoned = box.commit("Never merged")
    git.checkout("main")
    add_results(box, dict(enumerate([*releases, abandoned])), ["a"], lambda case, n: 2 if n >= 2 else 1)

    known = Analysis(Project.find(box.root))
    assert [known.branch.commits[run.position] for run in known.history.runs] == releases
    [alert] = known.open_alerts
    assert (alert.head, alert.findings[0].base) == (releases[2], known.branch.positions[releases[1]])
    assert known.branch.head == box.repo.head.commit.hexsha
    assert known.branch.is_on_line(known.branch.newest_library_position)
    assert [warning.partition(":")[0] for warning in known.history.warnings] == ["of the results, 1 cannot be used"]
    assert "| + " in box.run("asv", "compare", "v1", "v2").stdout
