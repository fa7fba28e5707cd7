import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_on_one_thread(request):
    """On tensors this small, threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(threads if request.node.get_closest_marker("downloads") else 1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def x():
    return torch.randn(2, 4, 6, 6)
