import os

import pytest
import torch

os.environ["CONVTRACK_CONFIRM_SECONDS"] = "0"  # the tests that want `asv run` to settle its suspects say so
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    """No test reads or writes the user's tuning."""
    os.environ["CONVKIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
