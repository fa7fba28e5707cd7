"""A layer for inference, whose weight is packed once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import choice, dispatch
from .backends import cpu_choice, mkldnn
from .backends.call import Call, Runner, UnsupportedError, in_layout
from .describe import describe
from .problem import CHANNELS_LAST


class Frozen:
    """Takes inputs of any size. It never looks at `w` and `bias` again: its owner makes a new one when they change."""

    def __init__(self, rank: int, backend: str, w: Tensor, bias: Tensor | None) -> None:
        self._rank, self._backend = rank, backend
        self._w, self._bias = w, None if bias is None else bias.contiguous()
        self._packed: Tensor | None = None
        self._runners: dict[tuple[Any, ...], Runner] = {}

    def runner(self, x: Tensor, options: dispatch.Options) -> Callable[[Tensor], Tensor]:
        """For inputs like `x`."""
        key = (dispatch.signature(x), dispatch.options_key(options))
        run = self._runners.get(key) or dispatch.remember(self._runners, key, x, self._prepare(x, options))
        w, bias = self._w, self._bias
        return lambda x: run(x, w, bias)

    def _prepare(self, x: Tensor, options: dispatch.Options) -> Runner:
        rank, backend = self._rank, self._backend
        try:
            call, appended = describe(rank, x, self._w, self._bias, *options)
            run = None if not call.problem.x[0] else self._on_gpu(call) if x.is_cuda else self._on_cpu(call)
        except (TypeError, ValueError, UnsupportedError):
            run = None  # the ordinary call raises what should be raised
        if run is None:
            return lambda x, w, bias: dispatch.convolve(rank, backend, x, w, bias, options)
        return dispatch.reshaping(run, x.dim() == rank + 1, appended)

    def _on_cpu(self, call: Call) -> Runner | None:
        if self._backend not in ("auto", "mkldnn") or mkldnn.missing(call.device):
            return None
        if self._backend == "auto" and not cpu_choice.packing_pays(call):
            return None
        if self._packed is None:
            self._packed = mkldnn.pack(call, self._w)
        return mkldnn.prepare_packed(call, self._packed)

    def _on_gpu(self, call: Call) -> Runner | None:
        """Kernels read the weight channels-last. A transposed one is turned on every call, whatever its layout."""
        if call.problem.transposed:
            return None
        run = choice.runner(self._backend, replace(call, w_layout=CHANNELS_LAST))
        if call.problem.layout != CHANNELS_LAST and (run is None or self._backend == "cudnn"):
            return None
        run = run or dispatch.torch_runner(self._rank, _options(call))
        packed = self._packed if self._packed is not None else in_layout(self._w, CHANNELS_LAST)
        if not torch.cuda.is_current_stream_capturing():  # a captured copy has no values until its graph runs
            torch.cuda.current_stream(call.device).synchronize()  # other streams will read it
            self._packed = packed
        return lambda x, w, bias: run(x, packed, bias)


def _options(call: Call) -> dispatch.Options:
    p = call.problem
    return p.stride, p.padding, p.dilation, p.groups
