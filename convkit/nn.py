"""torch's convolution modules, running on convkit. Each takes torch's arguments, and `backend` as a keyword."""

from typing import TYPE_CHECKING, Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

from . import choice, dispatch, inference
from .functional import convolve

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object  # mixed in before torch's class


class _Convolution(_Base):
    """`convert` changes a module's class and calls no constructor, so every attribute here has a default."""

    rank: int
    backend = "auto"
    frozen = False
    channels_last = False
    _packed: inference.Packed | None = None

    def __init__(self, *args: Any, backend: str = "auto", **keywords: Any) -> None:
        choice.check_name(backend)
        super().__init__(*args, **keywords)
        self.backend = backend

    def _convolve(self, x: Tensor, options: dispatch.Options) -> Tensor:
        if self.frozen and not is_compiling():
            if (packed := self._packed) and (y := packed.repeat(self, x, options)) is not None:
                return y
            if (y := inference.run(self, x, options)) is not None:
                return y
        return convolve(self.rank, self.backend, inference.in_its_layout(self, x), self.weight, self.bias, options)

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
