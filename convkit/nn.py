"""torch's convolution modules, running on convkit. Each takes torch's arguments, and `backend` as a keyword."""

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

from . import choice, dispatch, folding
from .describe import is_traced
from .frozen import Frozen
from .functional import convolve

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object  # mixed in before torch's class

_PLAIN = frozenset([Tensor, nn.Parameter])
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _Convolution(_Base):
    """`convert` changes a module's class and calls no constructor, so every attribute here has a default."""

    rank: int
    backend = "auto"
    frozen = False
    channels_last = False
    _packed: tuple[list[Any], list[Tensor], Frozen] | None = None

    def __init__(self, *args: Any, backend: str = "auto", **keywords: Any) -> None:
        choice.check_name(backend)
        super().__init__(*args, **keywords)
        self.backend = backend

    def _convolve(self, x: Tensor, options: dispatch.Options) -> Tensor:
        if self.channels_last and self.rank > 1 and isinstance(x, Tensor) and x.dim() == self.rank + 2:
            x = x.contiguous(memory_format=_CHANNELS_LAST[x.dim()])
        if self.frozen and not is_compiling() and (y := self._infer(x, options)) is not None:
            return y
        return convolve(self.rank, self.backend, x, self.weight, self.bias, options)

    def _infer(self, x: Tensor, options: dispatch.Options) -> Tensor | None:
        """The result from packed weights, unless somebody needs to follow how it came about."""
        if dispatch.only_torch(x, x, None) or is_traced() or not (x.is_cpu or x.is_cuda):
            return None
        norm = folding.norm_after(self, x)
        sources = _tensors(self) + (_tensors(norm) if norm else [])
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *sources)):
            return None
        if not _PLAIN.issuperset(map(type, sources)):
            return None
        cast = dispatch.autocast if torch._C._is_any_autocast_enabled() else None
        x = cast(x) if cast else x
        stamp = [self.backend, norm and norm.eps, cast and x.dtype]
        stamp += [(t.data_ptr(), t.is_inference() or t._version) for t in sources]
        packed = self._packed
        if packed is None or packed[0] != stamp:
            if x.is_cuda and torch.cuda.is_current_stream_capturing():
                return None  # what is captured has no values until its graph runs
            # Holding the sources' memory keeps their addresses from being used again.
            packed = self._packed = (stamp, [tensor.detach() for tensor in sources], self._pack(norm, cast))
        y = packed[2](x, options)
        if norm:
            folding.mark(y, norm)
        return y

    @torch.no_grad()
    def _pack(self, norm: Any, cast: Any) -> Frozen:
        w, bias = self.weight.detach(), None if self.bias is None else self.bias.detach()
        if norm:
            w, bias = folding.fold(norm, w, bias, self.groups * self.transposed)
        if cast:
            w, bias = cast(w), None if bias is None else cast(bias)
        if w.is_cuda:
            torch.cuda.current_stream(w.device).synchronize()  # other streams will read them
        return Frozen(self.rank, self.backend, w, bias)

    def _apply(self, *args: Any, **keywords: Any) -> Any:
        self._packed = None
        return super()._apply(*args, **keywords)

    def _load_from_state_dict(self, *args: Any, **keywords: Any) -> None:
        self._packed = None  # a tensor made in inference mode has no version to show the change
        super()._load_from_state_dict(*args, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": None}

    def extra_repr(self) -> str:
        ours = [
            name
            for name in ("backend", "frozen", "channels_last")
            if getattr(self, name) != getattr(_Convolution, name)
        ]
        return super().extra_repr() + "".join(f", {name}={getattr(self, name)!r}" for name in ours)


def _tensors(module: nn.Module) -> list[Tensor]:
    """What a module's result depends on. A parametrized weight lives in its children."""
    if module._modules:
        return [*module.parameters(), *module.buffers()]
    own = [tensor for tensor in (*module._parameters.values(), *module._buffers.values()) if tensor is not None]
    if module._forward_pre_hooks:  # weight norm and pruning make the weight anew from those on each call
        return own
    return own + [vars(module)[name] for name in ("weight", "bias") if vars(module).get(name) is not None]


class _Plain(_Convolution):
    def forward(self, input: Tensor) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode), 0
        return self._convolve(input, (self.stride, padding, self.dilation, self.groups))


class _Transposed(_Convolution):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(f"Only `zeros` padding mode is supported for ConvTranspose{self.rank}d")
        sizes = (self.stride, self.padding, self.kernel_size, self.rank, self.dilation)
        output_padding = tuple(self._output_padding(input, output_size, *sizes))
        return self._convolve(input, (self.stride, self.padding, self.dilation, self.groups, output_padding))


class Conv1d(_Plain, nn.Conv1d):
    rank = 1


class Conv2d(_Plain, nn.Conv2d):
    rank = 2


class Conv3d(_Plain, nn.Conv3d):
    rank = 3


class ConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    rank = 1


class ConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    rank = 2


class ConvTranspose3d(_Transposed, nn.ConvTranspose3d):
    rank = 3
