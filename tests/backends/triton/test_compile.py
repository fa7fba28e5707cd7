"""Every kernel family compiles for real GPUs. In a process of its own, since this one may be interpreting."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

SCRIPT = """
import json, sys
from convkit.backends.triton import config, resources
gpu = getattr(config, sys.argv[1])
print(json.dumps({family: resources.of_family(family, gpu) for family in resources.FAMILIES}))
"""
PORTABLE = {"gemm", "pack", "reduce", "depthwise", "toeplitz", "collect", "gradient"}


@pytest.mark.parametrize(("gpu", "kernels"), [("H100", PORTABLE | {"hopper"}), ("A100", PORTABLE)])
def test_every_family_compiles_without_spills(gpu, kernels):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    families = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, gpu], env=environment))
    assert {usage["kernel"] for usage in families.values()} == kernels
    assert {name: usage["spill_bytes"] for name, usage in families.items() if usage["spill_bytes"]} == {}
    assert all(16 <= usage["registers"] <= 255 for usage in families.values())


def test_asv_tracks_every_family():
    from benchmarks.kernels import Kernels
    from convkit.backends.triton.resources import FAMILIES

    assert Kernels.params == (tuple(FAMILIES),)
