"""Run a convolution on a weight that is packed once."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import dispatch
from ..backends import cpu_choice, mkldnn
from ..backends.call import CHANNELS_LAST_FORMATS, Call, Runner, UnsupportedError, in_layout
from ..describe import describe, settings
from ..problem import CHANNELS_LAST
from ..torch_internals import is_transformed


class Record(dispatch.Record):
    """Also receives the reason, if a frozen layer's call used no packed weight."""

    unpacked: str | None = None


class _Route(NamedTuple):
    memory_format: torch.memory_format | None  # to convert the input to
    run: Runner | None  # None for an ordinary call
    backend: str
    unpacked: str | None = None


def to_channels_last(rank: int, x: Tensor) -> Tensor:
    """Returns `x` channels-last if it is a batch of 2D or 3D samples. Under `torch.vmap` it is left as it is."""
    if rank > 1 and isinstance(x, Tensor) and x.dim() == rank + 2 and not is_transformed():
        return x.contiguous(memory_format=CHANNELS_LAST_FORMATS[x.dim()])
    return x


class PackedWeights:
    """A packed weight that takes inputs of any size. Its owner makes a new one when `w` or `bias` changes."""

    def __init__(self, rank: int, backend: str, channels_last: bool, w: Tensor, bias: Tensor | None) -> None:
        self._rank, self._backend, self._channels_last = rank, backend, channels_last
        self._w, self._bias = w, None if bias is None else bias.contiguous()
        self._packed: Tensor | None = None
        self._routes: dict[tuple[Any, ...], _Route] = {}

    def convolve(self, x: Tensor, options: dispatch.Options, record: Record) -> Tensor:
        key: tuple[Any, ...] = (x.shape, x.stride(), x.dtype, x.is_cpu or (x.device, settings()), options)
        try:
            route = self._routes.get(key)
        except TypeError:  # an option is a list
            route = self._routes.get(key := (*key[:-1], dispatch.options_key(options)))
        route = route or dispatch.remember(self._routes, key, x, self._route(x, options))
        memory_format, run, record.backend, record.unpacked = route
        if memory_format:
            x = x.contiguous(memory_format=memory_format)
        if run is None:
            return dispatch.convolve(self._rank, self._backend, x, self._w, self._bias, options, record)
        return run(x, self._w, self._bias)

    def _route(self, x: Tensor, options: dispatch.Options) -> _Route:
        converted = to_channels_last(self._rank, x) if self._channels_last else x
        memory_format = None if converted is x else CHANNELS_LAST_FORMATS[x.dim()]
        try:
            call, appended = describe(self._rank, converted, self._w, self._bias, *options)
            if not call.problem.x[0]:
                raise UnsupportedError("the batch is empty")
            backend, run = self._on_gpu(call) if x.is_cuda else self._on_cpu(call)
        except (TypeError, ValueError, UnsupportedError) as error:
            return _Route(memory_format, None, self._backend, str(error))  # the ordinary call raises any error
        return _Route(memory_format, dispatch.with_reshaping(run, x.dim() == self._rank + 1, appended), backend)

    def _on_cpu(self, call: Call) -> dispatch.Prepared:
        if self._backend not in ("auto", "mkldnn"):
            raise UnsupportedError(f"{self._backend} has no packed form")
        if mkldnn.missing(call.device) or (self._backend == "auto" and not torch.backends.mkldnn.enabled):
            raise UnsupportedError("MKLDNN is off")
        if self._backend == "auto" and not cpu_choice.packing_pays(call):
            raise UnsupportedError(self._needs_channels_last())
        try:
            if self._packed is None:
                self._packed = mkldnn.pack(call, self._w)
            return "mkldnn", mkldnn.prepare_packed(call, self._packed)
        except UnsupportedError as error:
            raise UnsupportedError(f"MKLDNN refuses, as {error}") from None

    def _on_gpu(self, call: Call) -> dispatch.Prepared:
        """Prepares a call whose kernel reads the weight channels-last."""
        p = call.problem
        if p.transposed:
            raise UnsupportedError("a transposed layer has no packed form on a GPU")
        prepared = dispatch.choose_runner(self._backend, replace(call, w_layout=CHANNELS_LAST))
        if p.layout != CHANNELS_LAST and (prepared is None or self._backend == "cudnn"):
            raise UnsupportedError(self._needs_channels_last())
        backend, run = prepared or ("torch", dispatch.torch_runner(p.rank, (p.stride, p.padding, p.dilation, p.groups)))
        packed = self._packed if self._packed is not None else in_layout(self._w, CHANNELS_LAST)
        if not torch.cuda.is_current_stream_capturing():  # a captured copy has no values until its graph runs
            torch.cuda.current_stream(call.device).synchronize()  # other streams will read it
            if self._packed is None:
                self._packed = packed
            packed = self._packed  # another thread may have been first, and a graph keeps only this one alive
        return backend, lambda x, w, bias: run(x, packed, bias)

    def _needs_channels_last(self) -> str:
        if self._rank == 1 or self._channels_last:
            return "packing does not pay at this size"
        return "at this size packing pays only with channels_last=True"
