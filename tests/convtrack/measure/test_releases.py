"""What must not be installed, and says so before it downloads anything."""

import shutil
import sys

import pytest

from convtrack.errors import TrackError
from convtrack.measure import releases
from convtrack.measure.installed import Installed
from tests.fixtures.index import Index


@pytest.fixture
def store(tmp_path, monkeypatch):
    (index := Index(tmp_path / "index")).release("dep", "1.0")
    for name, value in index.environ.items():
        monkeypatch.setenv(name, value)
    with releases.opened(sys.executable, Installed(()), tmp_path / "store", pytest.fail) as opened:
        yield opened
    assert not list(tmp_path.glob("store/*/*"))


def test_a_release_that_the_disk_has_no_room_for(store, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(TrackError, match=r"installing dep 1\.0 needs about .* which has 1\.0 MB"):
        store.of_release("dep", "1.0")


@pytest.mark.parametrize(
    ("name", "version", "cause"),
    [("dep", "1.0@local", "came from no index"), ("--pre", "1.0", "not the name"), ("dep", "../1", "not a version")],
)
def test_what_a_stored_file_may_name_but_pip_must_not_get(store, name, version, cause):
    with pytest.raises(TrackError, match=cause):
        store.fetch({name: version})
