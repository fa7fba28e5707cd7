"""Spare Triton's interpreter the work that changes no result, which is over half of its time."""

from dataclasses import replace

import triton.language as tl
from triton.runtime import interpreter


def speed_up():
    # It works out whether each integer operation overflows, and outside its debug mode ignores the answer.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    # It searches the language for functions to replace at every call, also inside a kernel, where none is left.
    replace_functions = interpreter._patch_lang

    def replace_once(function):
        is_left = any(map(tl.core.is_builtin, (tl.load, tl.core.load, tl.tensor.__add__)))
        return replace_functions(function) if is_left else interpreter._LangPatchScope()

    interpreter._patch_lang = replace_once
