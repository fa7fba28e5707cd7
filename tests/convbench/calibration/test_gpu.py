import json
from dataclasses import replace
from itertools import islice
from math import isfinite
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from convbench.calibration import gpu, gpu_cases, gpu_collect, gpu_costs, gpu_timings, layers
from convbench.calibration.gpu_timings import Timing
from convkit.backends.triton.config import A100, H100
from convkit.backends.triton.heuristics import rule, torch_estimate
from convkit.backends.triton.heuristics.against_torch import surely_beats_torch
from convkit.calibration import gpu as models
from convkit.calibration import store
from convtrack.errors import TrackError

STORED = Path(__file__).parents[3] / "timings" / "gpu"
NAME = "Some Other GPU"
STUMP = {"features": ["taps"], "depth": 1, "base": 0, "splits": [0], "thresholds": [1], "leaves": [0, 2000]}


def modelled_timings(count, our_factor, torchs_factor):
    """Those of an A100 on which our kernels and torch's take a multiple of their estimates for Hopper."""
    cases = (case for case in gpu_cases.draw(1) if not case.fusion)
    for case in islice(cases, count):
        g = case.task(torch.device("cuda")).geometry
        ours = {config: our_factor * config.with_passes(g, A100) for config in rule.menu(g, A100)[:4]}
        yield Timing(A100, case, ours, torchs_factor * torch_estimate.microseconds(replace(g, bias=False), A100), None)


@pytest.fixture
def calibrate(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))

    def calibrate(timings):
        gpu_timings.write(path := tmp_path / "some.jsonl.gz", timings)
        return store.save(store.users_folder(), store.name_of("gpu", NAME), gpu.fit(path))

    return calibrate


@pytest.mark.parametrize(("ours", "torchs", "least", "most"), [(1.5, 15, 0.7, 1), (6, 1, 0, 0.25)])
def test_another_gpu_gets_our_kernels_where_its_calibration_says_that_they_win(calibrate, ours, torchs, least, most):
    calibrate(list(modelled_timings(70, ours, torchs)))
    calibrated = replace(A100, calibration=models.find(NAME))
    unseen = [case.task(torch.device("cuda")).geometry for case in islice(gpu_cases.draw(2), 80) if not case.fusion]
    assert not any(surely_beats_torch(g, A100) for g in unseen)
    assert least <= sum(surely_beats_torch(g, calibrated) for g in unseen) / len(unseen) <= most
    chosen = [(g, rule.choose(g, A100)) for g in unseen]
    factor = geometric_mean(config.with_passes(g, calibrated) / config.with_passes(g, A100) for g, config in chosen)
    assert factor == pytest.approx(ours, rel=0.25)


@pytest.mark.parametrize(("ours", "torchs", "pays"), [(1.5, 15, True), (6, 1, False)])
def test_verifying_tells_whether_the_calibration_beats_having_none(calibrate, monkeypatch, ours, torchs, pays):
    calibrate(list(modelled_timings(70, 1.5, 15)))
    calibrated = replace(A100, calibration=models.find(NAME))
    timed = [replace(timing, gpu=calibrated) for timing in modelled_timings(30, ours, torchs)]
    monkeypatch.setattr(gpu, "_require_kernels", lambda device: None)
    monkeypatch.setattr(gpu_collect, "collect", lambda cases, device, seconds: iter(timed))
    total = gpu.verify(torch.device("cuda"), 1)[-1]
    assert total["layers"] == 30 and (total["uncalibrated ÷ auto"] > 1) == pays
    assert total["uncalibrated ÷ auto"] == pytest.approx(total["torch ÷ auto"])  # uncalibrated, an A100 runs torch's


def test_verifying_the_shipped_calibration_does_not_compare_it_with_itself(monkeypatch):
    shipped = replace(H100, calibration=H100.model)
    cases = islice((case for case in gpu_cases.draw(1) if not case.fusion), 5)
    choices = ((case, rule.choose(case.task(torch.device("cuda")).geometry, shipped)) for case in cases)
    timed = [Timing(shipped, case, {config: 1.0}, 2.0, None) for case, config in choices]
    monkeypatch.setattr(gpu, "_require_kernels", lambda device: None)
    monkeypatch.setattr(gpu_collect, "collect", lambda cases, device, seconds: iter(timed))
    total = gpu.verify(torch.device("cuda"), 1)[-1]
    assert total["layers"] == 5 and "uncalibrated ÷ auto" not in total


def test_a_calibration_learns_to_avoid_tiles_whose_slowness_no_formula_foresees(calibrate):
    def has_bad_luck(config):
        return config.name == "gemm" and config.filters == 64

    def rivals(seed, count):
        """Calls on whose menu such a tile stands beside another that is estimated to be about as fast."""
        for case in islice((case for case in gpu_cases.draw(seed) if not case.fusion), count):
            g = case.task(torch.device("cuda")).geometry
            times = {config: config.with_passes(g, A100) for config in rule.menu(g, A100)}
            close = {config: time for config, time in times.items() if time < 1.15 * min(times.values())}
            if {has_bad_luck(config) for config in close} == {True, False}:
                yield case, g, close

    calibrate(
        [
            Timing(A100, case, {c: time * (2 if has_bad_luck(c) else 1) for c, time in close.items()}, 10.0, None)
            for case, _, close in rivals(1, 500)
        ]
    )
    model = models.find(NAME)

    def unlucky_choices(model):
        calibrated = replace(A100, calibration=model)
        return sum(has_bad_luck(rule.fastest(list(close), g, calibrated)) for _, g, close in rivals(2, 300))

    assert 3 * unlucky_choices(model) < unlucky_choices(replace(model, corrections={}))


def test_a_slow_config_matters_to_the_fit_only_if_it_is_expected_to_be_fast():
    times, estimates = np.array([10, 40, 40]), np.array([12, 9, 45])
    assert gpu_costs.relevance(times, estimates).tolist() == [1, 1, 0.25]


def test_only_layers_that_judge_no_fit_are_varied():
    public = {(layer.problem.x[1:], layer.problem.w) for layer in layers.read()}
    cases = islice(gpu_cases.draw(3), 3000)
    varied = {case.family for case in cases if (case.problem.x[1:], case.problem.w) not in public}
    assert len(varied) > 20 and not any(map(layers.is_held_out, varied))


def test_a_gpu_on_which_a_kernel_was_wrong_gets_no_model(calibrate):
    *right, last = modelled_timings(61, 1, 1)
    with pytest.raises(TrackError, match="gemm 64×64×64 gave a wrong result"):
        calibrate([*right, replace(last, wrong=("gemm 64×64×64",))])
    assert models.find(NAME) is None


def test_too_few_timings_are_not_fitted(calibrate):
    with pytest.raises(TrackError, match="5 timed calls are too few"):
        calibrate(list(modelled_timings(5, 1, 1)))
    assert models.find(NAME) is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content | {"costs": {"HaloCosts": {"clock": 0}}},
        lambda content: content | {"costs": {"HaloCosts": {"clock": "fast"}}},
        lambda content: content | {"costs": []},
        lambda content: content | {"corrections": {"gemm": STUMP | {"features": ["colour"]}}},
        lambda content: content | {"corrections": {"gemm": STUMP | {"leaves": [0]}}},
        lambda content: content | {"name": "gpu-yet-another"},
    ],
)
def test_a_damaged_or_foreign_calibration_is_passed_over_with_one_warning(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path))
    content = {"capability": 80, "costs": {}, "winners": [], "corrections": {"gemm": STUMP}}
    assert models.parse(content).corrections["gemm"].predict({"taps": 9}) == pytest.approx(0.2)
    path = store.save(store.users_folder(), store.name_of("gpu", NAME), content)
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    with pytest.warns(UserWarning, match=path.name) as warned:
        assert [models.find(NAME), models.find(NAME)] == [None, None]
    assert len(warned) == 1


def test_a_calibration_of_a_release_with_other_constants_still_serves():
    model = models.parse({"capability": 80, "costs": {"GemmCosts": {"gone": 1}, "Gone": {}}, "winners": ["gone"]})
    g = next(gpu_cases.draw(0)).task(torch.device("cuda")).geometry
    calibrated = replace(A100, calibration=model)
    assert isfinite(rule.choose(g, calibrated).with_passes(g, calibrated))


def test_timings_come_back_as_they_were_written_and_a_cut_file_is_named(tmp_path):
    gpu_timings.write(path := tmp_path / "some.jsonl.gz", timings := list(modelled_timings(20, 1, 1)))
    assert gpu_timings.read(path) == timings
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(TrackError, match=r"some\.jsonl\.gz cannot be read"):
        gpu_timings.read(path)


def test_the_shipped_model_has_every_constant_of_the_estimates():
    fitted = gpu_costs.fit(list(modelled_timings(1, 1, 1)))
    assert {kind: set(each) for kind, each in H100.model.costs.items()} == {k: set(each) for k, each in fitted.items()}


@pytest.mark.slow
@pytest.mark.parametrize("timings", sorted(STORED.glob("*.gz")), ids=lambda path: path.name)
def test_refitting_gives_the_shipped_model(timings, tmp_path):
    refitted = store.save(tmp_path, store.name_of("gpu", timings.name.split(".")[0]), gpu.fit(timings))
    assert refitted.read_text() == (store.SHIPPED / refitted.name).read_text()


@pytest.mark.gpu
def test_collecting_again_adds_to_the_timings(tmp_path):
    paths = [gpu.collect(torch.device("cuda", 0), tmp_path, 25, lambda done, total: None)]
    first = gpu_timings.read(paths[0])
    paths.append(gpu.collect(torch.device("cuda", 0), tmp_path, 15, lambda done, total: None))
    both = gpu_timings.read(paths[1])
    assert paths[0] == paths[1] and first == both[: len(first)] != both
    assert all(time > 0 for timing in both for time in (timing.torch_bare, *timing.ours.values()))
