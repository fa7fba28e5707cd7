import os
import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, torch
from convbench.timing.memory import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [torch.ones(2**20) for _ in range(8)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

usual = sum(faults() for _ in range(5))
keep_freed_memory()
print(usual, min(faults() for _ in range(5)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_session_pays_for_no_fresh_pages_even_where_its_host_set_malloc_otherwise():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    usual, in_session = map(int, subprocess.check_output([sys.executable, "-c", FAULTS], env=environment).split())
    assert in_session * 100 < usual
