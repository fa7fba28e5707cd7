"""A small group or instance norm in one launch. A block holds all that it measures in registers."""

import triton
import triton.language as tl

from .common import Ints, Tensor, await_inputs
from .epilogue import load_operands, run_some_steps


@triton.jit
def small_norm(
    x: Tensor,
    y: Tensor,
    operands: Ints,
    parameters: Ints,
    pixels: Tensor,
    channels: Tensor,
    pitch: Tensor,
    C: tl.constexpr,
    T: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Runs the chain `C`, which starts with a `MeasureAndNormalize`. A block has `T.width` of one sample's channels."""
    S: tl.constexpr = C.steps[0].moments
    channels, pitch = channels // T.align * T.align, pitch // T.align * T.align
    column_tiles = tl.cdiv(channels, T.width)
    sample, column = tl.program_id(0) // column_tiles, tl.arange(0, T.columns)
    k = tl.program_id(0) % column_tiles * T.width + column
    inside = (column < T.width) & (k < channels)
    row = tl.arange(0, T.rows)[:, None]
    pixel, mask = sample * pixels + row, (row < pixels) & inside[None, :]
    offset = pixel * channels + k[None, :]

    await_inputs(OVERLAP)
    values = tl.load(x + (pixel.to(tl.int64) * pitch + k[None, :]), mask, 0.0).to(tl.float32)
    own = sample * (S.vector_pitch if S.vector_pitch else channels) + k
    given = load_operands(operands, C.tensors, S.vectors, own, inside)[: S.vectors]
    given += load_operands(parameters, 0, S.parameters, k, inside)
    tensors = load_operands(operands, 0, C.tensors, offset, mask)
    vectors = load_operands(operands, C.tensors, C.vectors, (sample * channels + k)[None, :], inside[None, :])

    count = tl.zeros((T.columns,), tl.float32) + pixels
    mean = tl.sum(values, 0) / count
    deviations = tl.where(mask, values - mean[None, :], 0.0)
    table = S.finish_kernel((mean, tl.sum(deviations * deviations, 0) / count), count, given, inside, S)
    values = C.steps[0].kernel(values, tensors, (table[0][None, :], table[1][None, :], table[2][None, :]), C.steps[0])
    values = run_some_steps(values, tensors, vectors, C, 1, len(C.steps))
    tl.store(y + offset, values.to(y.dtype.element_ty), mask)
