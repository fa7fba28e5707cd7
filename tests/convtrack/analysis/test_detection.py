"""What the points of one track show by themselves."""

import pytest

from convbench.tracking import naming
from convtrack.analysis.detection import of_track
from convtrack.analysis.evidence import Track
from convtrack.series import plain_series
from convtrack.store.history import Key, Point


def track_of(series, **values):
    """`values` has those of a metric, one for each commit, and then any times behind them."""
    judged, *others = ([Point(*point) for point in enumerate(track)] for track in values.values())
    metric = next(metric for metric in series.metrics if metric.name == next(iter(values)))
    times = others[0] if others and series.on_gpu else []
    return Track(Key("machine", "environment", series, metric), judged, range(len(judged)), device_times=times)


def findings_of(series, **values):
    track = track_of(series, **values)
    return of_track(track, track.key.metric.threshold, False)


@pytest.mark.parametrize("doubt", ["same code", "disturbed"])
def test_one_doubtful_low_point_does_not_close_a_lasting_slowdown(doubt):
    series = naming.series_named("cpu/a/mkldnn")
    points = [Point(n, 1.2 if n >= 10 else 1.0, footprint=str(n)) for n in range(20)]
    points.append(Point(20, 1.0, footprint="19" if doubt == "same code" else "20", disturbed=doubt == "disturbed"))
    track = Track(Key("machine", "", series, next(iter(series.metrics))), points, range(21))
    assert [(f.head, f.state) for f in of_track(track, 0.02, False) if f.kind == "slower"] == [(10, "suspected")]


def test_a_kernel_that_starts_to_spill_is_confirmed_at_once():
    [finding] = findings_of(naming.series_named("kernels/dense"), spills=[0, 0, 96])
    assert (finding.state, finding.head, finding.change.differences) == ("confirmed", 2, {"spills": [0, 96]})


@pytest.mark.parametrize(
    ("name", "values", "heads"),
    [
        ("time_it", [1, 1, 1, 10, 10, 10], [3]),
        ("time_it", [1, 10], [1]),
        ("time_it", [1, 1.3], []),  # two raw times of unchanged code often differ by this much
        ("time_it", [1, 1.02, 0.99, 1.2, 1.21, 1.19], []),
        ("time_it", [1, 1.02, 0.99] * 3 + [1.2, 1.21, 1.19] * 3, [9]),
        ("track_it", [0, 0, 3, 3], [2]),
        ("track_it", [100, 100, 102, 102], []),
        ("track_it", [-5.1, -4.9, -5.2, -5.0, -4.8] * 2 + [-1.1, -0.9, -1.2, -1.0], [10]),
        ("track_it", [1013, 1190, 1071, 930, 1102, 985, 1150, 1020], []),  # whole numbers, but noisy
        ("peakmem_it", [40e6, 40.1e6, 60e6, 60.2e6], [2]),
    ],
)
def test_a_series_without_a_ratio_is_judged_by_its_own_noise(name, values, heads):
    series = plain_series(f"mine.{name}")
    found = [f for f in findings_of(series, **{series.first_quantity: values}) if f.state != "hint"]
    assert [(f.head, f.kind, f.state) for f in found] == [(head, "slower", "suspected") for head in heads]


@pytest.mark.parametrize(
    ("series", "our_time", "state"),
    [
        ("operators/conv2d-n1-c256-16x16-k256-s1/triton", 1.0, "hint"),
        ("operators/conv2d-n1-c256-16x16-k256-s1/triton", 1.2, "suspected"),
        ("operators/conv2d-n1-c256-16x16-k256-s1/auto", 1.0, "suspected"),  # wall time is too noisy to ask
    ],
)
def test_a_gpu_ratio_that_moves_without_our_time_is_only_a_hint(series, our_time, state):
    [finding] = findings_of(naming.series_named(series), ratio=[1.0] * 9 + [1.25], time=[1.0] * 9 + [our_time])
    assert finding.state == state


@pytest.mark.parametrize(("our_time", "statuses"), [(1.0, ["undecided"] * 2), (1.2, ["slower", "faster"])])
def test_a_gpu_ratio_that_moves_without_our_time_is_not_marked_either(our_time, statuses):
    series = naming.series_named("operators/conv2d-n1-c256-16x16-k256-s1/triton")
    track = track_of(series, ratio=[1.0] * 9 + [1.25], time=[1.0] * 9 + [our_time])
    assert [track.between(*pair).status for pair in ((8, 9), (9, 8))] == statuses


def test_losing_a_recent_gain_on_a_gpu_is_not_blamed_on_the_reference():
    series, values = naming.series_named("operators/conv2d-n1-c256-16x16-k256-s1/triton"), [1.0] * 8 + [0.7, 1.0]
    assert track_of(series, ratio=values, time=values).between(8, 9, with_noise=False).status == "slower"
