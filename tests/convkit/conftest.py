import os
from importlib.util import find_spec

import pytest

import convkit
from tests.convkit.places import PLACES, Place

if os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton"):
    from tests.convkit import interpreter

    interpreter.speed_up()


@pytest.fixture(params=PLACES)
def place(request):
    backend, device = request.param
    if backend != "auto" and backend not in convkit.available_backends(device):
        pytest.skip(f"no {backend} on {device}")
    return Place(backend, device)
