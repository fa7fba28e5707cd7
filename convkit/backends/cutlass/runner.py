"""Run a compiled kernel on torch's tensors and current stream."""

import ctypes
import warnings
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from ... import files
from ...problem import CHANNELS_LAST, ITEM_BYTES, Problem, Shape, dense_strides
from ...torch_internals import current_raw_stream
from ..call import Call, Runner, UnsupportedError, in_layout
from .compiler import compile_one
from .kernels import Kernel


@cache
def load(kernel: Kernel, capability: int) -> Any:
    path = compile_one(kernel, capability)
    try:
        library = ctypes.CDLL(str(path))
    except OSError:
        warnings.warn(f"the kernel {path} does not load; it is now {files.set_aside(path).name}", stacklevel=2)
        library = ctypes.CDLL(str(compile_one(kernel, capability)))
    library.convkit_refusal.restype = library.convkit_run.restype = ctypes.c_char_p
    library.convkit_run.argtypes = [ctypes.c_void_p] * 6
    return library


def padded_shapes(p: Problem) -> tuple[Shape, Shape, Shape]:
    """The shapes of input, weight and result, with channels and filters in whole 16-byte vectors."""
    vector = 16 // ITEM_BYTES[p.dtype]
    channels, filters = (n + -n % vector for n in (p.x[1], p.y[1]))
    return (p.x[0], channels, *p.x[2:]), (filters, channels, *p.w[2:]), (p.y[0], filters, *p.y[2:])


def sizes_for(library: Any, p: Problem) -> Any:
    """The array that the library's functions take. Raises UnsupportedError if its kernel cannot take the shape."""
    shapes = padded_shapes(p)
    if max(*map(prod, shapes), *p.padding, *p.stride, *p.dilation) * ITEM_BYTES[p.dtype] >= 2**31:
        raise UnsupportedError("it counts a tensor's bytes in 32 bits")
    numbers = [n for first, channels, *plane in shapes for n in (first, *plane, channels)]
    sizes = (ctypes.c_int * 18)(*numbers, *p.padding, *p.stride, *p.dilation)
    if refusal := library.convkit_refusal(sizes):
        raise UnsupportedError(f"CUTLASS says: {refusal.decode()}")
    return sizes


def runner(call: Call, library: Any) -> Runner:
    p, index = call.problem, call.device.index
    sizes, (x_shape, w_shape, y_shape) = sizes_for(library, p), padded_shapes(p)
    y_strides, result = dense_strides(y_shape, CHANNELS_LAST), call.result

    def run(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        x, w = _dense(x, x_shape), _dense(w, w_shape)
        bias = None if bias is None else _dense(bias[None], (1, y_shape[1]))
        y = x.new_empty_strided(y_shape, y_strides)
        pointers = (x.data_ptr(), w.data_ptr(), None if bias is None else bias.data_ptr(), y.data_ptr())
        with torch.cuda.device(index):
            if error := library.convkit_run(sizes, *pointers, current_raw_stream(index)):
                raise RuntimeError(f"CUTLASS failed: {error.decode()}")
        return y if (y_shape, y_strides) == result else x.new_empty_strided(*result).copy_(y[:, : p.y[1]])

    return run


def _dense(tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor channels-last, aligned, and filled up to `shape` with zeros."""
    if tensor.shape != shape:
        padded = tensor.new_empty_strided(shape, dense_strides(shape, CHANNELS_LAST)).zero_()
        padded[: tensor.shape[0], : tensor.shape[1]] = tensor
        return padded
    tensor = in_layout(tensor, CHANNELS_LAST)
    return tensor.clone() if tensor.data_ptr() & 15 else tensor
