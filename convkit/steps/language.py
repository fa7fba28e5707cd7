"""Triton for the steps' kernel code. Without it, steps still have their references, which is all that a CPU needs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

jit: Any = import_module("triton").jit if find_spec("triton") else staticmethod
tl: Any = import_module("triton.language") if find_spec("triton") else None
