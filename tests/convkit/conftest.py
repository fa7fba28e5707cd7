import pytest

import convkit
from tests.convkit.places import PLACES, Place


@pytest.fixture(params=PLACES)
def place(request):
    backend, device = request.param
    if backend != "auto" and backend not in convkit.available_backends(device):
        pytest.skip(f"no {backend} on {device}")
    return Place(backend, device)
