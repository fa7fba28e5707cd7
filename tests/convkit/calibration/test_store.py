import warnings
from dataclasses import asdict

import pytest

from convkit.calibration import store
from convkit.calibration.trees import Forest

NAME = store.name_of("gpu", "Some GPU (80 GB)")


def content(base):
    return {"forest": asdict(Forest(["a"], 1, base, [0], [0.5], [0, 7]))}


def found(**options):
    return store.find("gpu", "Some GPU (80 GB)", lambda stored: Forest.parse(stored["forest"], ["a"]), **options)


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    store.save(store.SHIPPED, NAME, content(1))


def test_the_users_model_comes_before_the_shipped_one():
    assert found().base == 1
    store.save(store.users_folder(), NAME, content(2))
    assert (found().base, found(shipped_only=True).base) == (2, 1)
    assert store.find("gpu", "another", dict) is None


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[:-20],
    "not ours": lambda text: "[1, 2]",
    "other hardware": lambda text: text.replace("some-gpu", "other-gpu"),
    "later format": lambda text: text.replace('"format":1', '"format":99'),
    "unknown feature": lambda text: text.replace('["a"]', '["b"]'),
    "no such feature": lambda text: text.replace('"splits":[0]', '"splits":[1]'),
    "leaf missing": lambda text: text.replace("[0,7]", "[0]"),
    "leaf is text": lambda text: text.replace("[0,7]", '[0,"7"]'),
    "threshold is NaN": lambda text: text.replace("0.5", "NaN"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_passed_over_with_one_warning(damage):
    path = store.save(store.users_folder(), NAME, content(2))
    path.write_text(damaged := DAMAGE[damage](path.read_text()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [found().base, found().base] == [1, 1]
    assert [str(path) in str(warning.message) for warning in caught] == [True]
    assert path.read_text() == damaged
