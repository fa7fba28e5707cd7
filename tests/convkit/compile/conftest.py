import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("triton")
    torch.manual_seed(0)


@pytest.fixture
def large_norms(monkeypatch):
    """No norm is small enough for one launch, as in a large call."""
    monkeypatch.setattr("convkit.backends.triton.is_small_norm", lambda *arguments: False)
