import json
import random
from dataclasses import asdict

import pytest

from convbench.calibration.boosting import Settings, fit
from convkit.calibration.trees import Forest

QUICK = Settings(trees=30, depth=3, rate=0.3)


def samples_of(seed, count):
    generator = random.Random(seed)
    return [{"size": generator.randrange(10**9), "flag": generator.random() < 0.5, "same": 3} for _ in range(count)]


def truth(sample):
    return (0.5 if sample["size"] > 4e8 else -0.25) * (1 if sample["flag"] else -1)


def test_stored_trees_predict_samples_that_they_did_not_see():
    samples = samples_of(0, 400)
    stored = json.loads(json.dumps(asdict(fit(samples, [truth(sample) for sample in samples], settings=QUICK))))
    forest = Forest.parse(stored, samples[0])
    for sample in samples_of(1, 50):
        if abs(sample["size"] - 4e8) > 5e7:
            assert forest.predict(sample) == pytest.approx(truth(sample), abs=0.05)


def test_the_order_of_the_samples_changes_nothing():
    samples = samples_of(0, 100)
    first, second = (fit(each, [s["size"] / 1e9 for s in each], settings=QUICK) for each in (samples, samples[::-1]))
    assert first == second


def test_heavier_samples_count_for_more():
    forest = fit([{"a": 1}] * 40, [0.0, 0.2] * 20, [1.0, 3.0] * 20, QUICK)
    assert forest.predict({"a": 1}) == pytest.approx(0.15, abs=0.005)
