import pytest

from tests.fixtures.sandbox import BareSandbox


@pytest.fixture
def box(tmp_path):
    return BareSandbox(tmp_path / "a clone")
