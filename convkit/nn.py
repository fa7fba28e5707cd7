"""torch's convolution modules, running on convkit. Each takes torch's arguments, and `backend` as a keyword."""

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.compiler import is_compiling

from . import choice, dispatch, folding, patches, quantization
from .dispatch import operators
from .frozen.folding import NORM_POSSIBLE
from .frozen.layer import LayerState
from .frozen.weights import to_channels_last
from .rerouting import Reroute
from .reversion import OPTIONS, needs_revert

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object  # mixed in before torch's class

Weights = tuple[Tensor, Tensor | None]
Method = TypeVar("Method", bound=Callable[..., Any])


def convolve_as(layer: Any, rank: int, x: Tensor, options: dispatch.Options, weights: Weights | None = None) -> Tensor:
    """Convolves `x` with the layer's backend and settings, using `weights` if given and the layer's own otherwise.

    The layer's helpers are functions, not methods, so that they cannot clash with names in a user's subclass.
    """
    state = None
    if not is_compiling():
        if (state := layer._convkit) is None:
            state = layer._convkit = LayerState()
        if type(x) is not Tensor and isinstance(x, fx.Proxy):
            _check_tracer(x.tracer, layer.backend)
        elif layer.frozen and (y := state.convolve(layer, rank, x, options, weights)) is not None:
            return y
    w, bias = weights or (layer.weight, layer.bias)
    if layer.channels_last:
        x = to_channels_last(rank, x)
    if state is None:
        return operators.convolve(rank, layer.backend, x, w, bias, options)
    return dispatch.convolve(rank, layer.backend, x, w, bias, options, state)


def drop_packs(module: nn.Module) -> None:
    if not is_compiling() and (state := vars(module).get("_convkit")):
        state.packs = {}


def _check_tracer(tracer: object, backend: str) -> None:
    """Refuses a trace that would lose the backend.

    `torch.fx` records torch's function in place of the layer, which is right only for "auto".
    """
    if any(cls.__module__.startswith("torch.ao.") for cls in type(tracer).__mro__):
        raise needs_revert("FX graph mode quantization")
    if backend != "auto":
        raise choice.refusal(backend, "torch.fx cannot record it; call convkit.revert(model) first")


def _padded(layer: Any, x: Tensor) -> Tensor:
    return F.pad(x, layer._reversed_padding_repeated_twice, mode=layer.padding_mode)


def _unless_patched(method: Method) -> Method:
    """Decorates a method so that torch's version runs instead while someone has patched torch's convolution."""
    name = method.__name__

    @wraps(method)
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if not patches.replaced_function(layer):
            is_usual = len(args) == 1 and not kwargs  # Python makes a call without stars more cheaply
            return method(layer, args[0]) if is_usual else method(layer, *args, **kwargs)
        torchs = getattr(layer._convkit_torchs, name)
        if is_compiling() or name != "forward":  # `forward` has already begun the rerouting
            return torchs(layer, *args, **kwargs)
        drop_packs(layer)
        with Reroute(partial(convolve_as, layer)):
            return torchs(layer, *args, **kwargs)

    return cast(Method, call)


class _Convolution(_Base):
    """What convkit's modules add to torch's.

    `convert` changes a module's class and calls no constructor, so every attribute here has a default.
    """

    backend = "auto"
    frozen = False
    channels_last = False
    qconfig = quantization.qconfig

    _convkit_rank: int
    _convkit_original: type  # the class that `revert` restores
    _convkit_torchs: type  # the torch class that `_convkit_original` is or inherits from
    _convkit_writes_data = False
    _convkit_hint = NORM_POSSIBLE
    _convkit: LayerState | None = None

    def __init__(self, *args: Any, backend: str = "auto", **keywords: Any) -> None:
        choice.check_name(backend)
        super().__init__(*args, **keywords)
        self.backend = backend

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.frozen and "_convkit_format" not in state:
            folding.add_scopes_later(self)

    def __prepare_scriptable__(self) -> NoReturn:
        raise needs_revert("torch.jit.script")

    def train(self, mode: bool = True) -> Any:
        drop_packs(self)
        return super().train(mode)

    def _apply(self, *args: Any, **keywords: Any) -> Any:
        drop_packs(self)
        return super()._apply(*args, **keywords)

    def _load_from_state_dict(self, *args: Any, **keywords: Any) -> None:
        drop_packs(self)
        super()._load_from_state_dict(*args, **keywords)

    def extra_repr(self) -> str:
        ours = [name for name in OPTIONS if getattr(self, name) != getattr(_Convolution, name)]
        return super().extra_repr() + "".join(f", {name}={getattr(self, name)!r}" for name in ours)


class _Plain(_Convolution):
    @_unless_patched
    def forward(self, input: Tensor) -> Tensor:
        if getattr(self._conv_forward, "__func__", None) is not _Plain._conv_forward:
            return self._conv_forward(input, self.weight, self.bias)
        # The weight is left unread: that would compute a parametrization which a frozen layer does not need.
        input, padding = (input, self.padding) if self.padding_mode == "zeros" else (_padded(self, input), 0)
        return convolve_as(self, self._convkit_rank, input, (self.stride, padding, self.dilation, self.groups))

    @_unless_patched
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        input, padding = (input, self.padding) if self.padding_mode == "zeros" else (_padded(self, input), 0)
        return convolve_as(
            self, self._convkit_rank, input, (self.stride, padding, self.dilation, self.groups), (weight, bias)
        )


class _Transposed(_Convolution):
    @_unless_patched
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        rank = self._convkit_rank
        if self.padding_mode != "zeros":
            raise ValueError(f"Only `zeros` padding mode is supported for ConvTranspose{rank}d")
        sizes = (self.stride, self.padding, self.kernel_size, rank, self.dilation)
        output_padding = tuple(self._output_padding(input, output_size, *sizes))
        return convolve_as(self, rank, input, (self.stride, self.padding, self.dilation, self.groups, output_padding))


class Conv1d(_Plain, nn.Conv1d):
    _convkit_rank, _convkit_original = 1, nn.Conv1d


class Conv2d(_Plain, nn.Conv2d):
    _convkit_rank, _convkit_original = 2, nn.Conv2d


class Conv3d(_Plain, nn.Conv3d):
    _convkit_rank, _convkit_original = 3, nn.Conv3d


class ConvTranspose1d(_Transposed, nn.ConvTranspose1d):
    _convkit_rank, _convkit_original = 1, nn.ConvTranspose1d


class ConvTranspose2d(_Transposed, nn.ConvTranspose2d):
    _convkit_rank, _convkit_original = 2, nn.ConvTranspose2d


class ConvTranspose3d(_Transposed, nn.ConvTranspose3d):
    _convkit_rank, _convkit_original = 3, nn.ConvTranspose3d


for _class in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d):
    _class._convkit_torchs = _class._convkit_original
    quantization.make_fusable(_class)
