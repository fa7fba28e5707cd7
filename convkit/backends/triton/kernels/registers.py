"""Tensors with a row for each thread, handled as a thread's own registers."""

import triton
import triton.language as tl

from .common import Ints, Tensor

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)  # the interpreter runs no assembly


@triton.jit
def widen(value: Tensor) -> Tensor:
    """Converts to fp32. Left to itself, LLVM moves the conversions about, and spends instructions on packing halves."""
    if value.dtype == tl.float32 or INTERPRETED:
        return value.to(tl.float32)
    elif value.dtype == tl.float16:
        return tl.inline_asm_elementwise("cvt.f32.f16 $0, $1;", "=f,h", (value,), tl.float32, True, 1)
    elif value.shape[1] == 2:
        PAIR: tl.constexpr = "{ .reg .b32 t; mov.b32 t, $2; shl.b32 $0, t, 16; and.b32 $1, t, 0xffff0000; }"
        return tl.inline_asm_elementwise(PAIR, "=f,=f,r", (value,), tl.float32, True, 2)
    else:
        return tl.inline_asm_elementwise("mov.b32 $0, {0, $1};", "=f,h", (value,), tl.float32, True, 1)


@triton.jit
def copy_of(value: Tensor) -> Tensor:
    """The same numbers, as a value that the compiler takes for a new one."""
    if INTERPRETED:
        return value
    else:
        PACKED: tl.constexpr = 32 // value.dtype.primitive_bitwidth
        return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", (value,), value.dtype, True, PACKED)


@triton.jit
def lines_of(value: Tensor, LINES: tl.constexpr, COLUMNS: tl.constexpr) -> Ints:
    """A tuple of tuples of the value."""
    line: Ints = ()
    for _column in tl.static_range(COLUMNS):
        line += (value,)
    lines: Ints = ()
    for _line in tl.static_range(LINES):
        lines += (line,)
    return lines


@triton.jit
def unzip(run: Tensor) -> Ints:
    """The columns of a tensor that has 1, 2, 4 or 8."""
    parts: Ints = (run,)
    for level in tl.static_range(3):
        if run.shape[1] >> level > 1:
            halves: Ints = ()
            for n in tl.static_range(len(parts)):
                pairs = tl.reshape(parts[n], (run.shape[0], 2, run.shape[1] >> (level + 1)))
                low, high = tl.split(tl.permute(pairs, (0, 2, 1)))
                halves += (low, high)
            parts = halves
    return parts


@triton.jit
def side_by_side(parts: Ints) -> Tensor:
    """Joins 1, 2, 4 or 8 tensors along their second axis."""
    for _ in tl.static_range(3):
        if len(parts) > 1:
            joined: Ints = ()
            for n in tl.static_range(0, len(parts), 2):
                pairs = tl.permute(tl.join(parts[n], parts[n + 1]), (0, 2, 1))
                joined += (tl.reshape(pairs, (pairs.shape[0], 2 * pairs.shape[2])),)
            parts = joined
    return parts[0]
