import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("triton")
    torch.manual_seed(0)
