"""Keep a bug of ptxas out of our kernels.

LLVM packs arithmetic on small indices into `add.s16x2`, and ptxas 12.8 and 12.9 can drop that instruction's constant
(triton-lang/triton#11581). A kernel then reads the wrong taps, with no error.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import triton

_PACKED_ADD = re.compile(r"^\s*add\.[su]16x2\s+(%\w+),\s*([^,]+),\s*([^;]+);", re.MULTILINE)
_IN_32_BITS = r"""
    { .reg .b32 %low, %high;
    add.s32 %low, \2, \3;
    and.b32 %high, \2, 0xffff0000;
    add.s32 %high, %high, \3;
    prmt.b32 \1, %low, %high, 0x7610; }"""


def repaired(ptx: str, cubin: bytes) -> bytes:
    """`cubin`, or if its `ptx` has such an addition, the machine code of the same kernel without."""
    ptx, count = _PACKED_ADD.subn(_IN_32_BITS, ptx)
    if not count:
        return cubin
    [target] = re.findall(r"^\.target\s+(\w+)", ptx, re.MULTILINE)
    knobs = triton.knobs.nvidia
    ptxas = knobs.ptxas_blackwell if int(re.sub(r"\D", "", target)) >= 100 else knobs.ptxas
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        subprocess.run([ptxas.path, f"--gpu-name={target}", source, "-o", result], check=True, capture_output=True)
        return result.read_bytes()
