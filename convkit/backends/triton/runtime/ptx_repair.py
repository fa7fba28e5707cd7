"""Works around a bug in ptxas.

LLVM packs arithmetic on small indices into `add.s16x2`, and ptxas 12.8 and 12.9 can drop that instruction's constant
(triton-lang/triton#11581). A kernel then reads the wrong taps, with no error.
"""

import re
from typing import Any

from triton.compiler import make_backend

_PACKED_ADD = re.compile(r"^\s*add\.[su]16x2\s+(%\w+),\s*([^,]+),\s*([^;]+);", re.MULTILINE)
_IN_32_BITS = r"""
    { .reg .b32 %low, %high;
    add.s32 %low, \2, \3;
    and.b32 %high, \2, 0xffff0000;
    add.s32 %high, %high, \3;
    prmt.b32 \1, %low, %high, 0x7610; }"""


def repaired_cubin(kernel: Any, options: dict[str, Any]) -> bytes:
    """The machine code of Triton's compiled kernel, assembled again without such additions if it has any."""
    ptx, count = _PACKED_ADD.subn(_IN_32_BITS, kernel.asm["ptx"])
    if not count:
        return kernel.asm["cubin"]
    # Triton ships two assemblers, and which one takes a GPU's code, with which flags, changes between releases.
    target = kernel.metadata.target
    backend = make_backend(target)
    return backend.make_cubin(ptx, {}, backend.parse_options(options), target.arch)
