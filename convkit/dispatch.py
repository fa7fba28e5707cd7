"""Decide who runs a call, once for each kind of call."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from .backends import BACKENDS, triton
from .backends.call import Call, Runner, UnsupportedError
from .describe import describe, settings

_C: Any = torch._C
_TORCH: dict[int, Any] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_PLAIN = (Tensor, torch.nn.Parameter)
_MAX_RUNNERS = 4096

_runners: dict[tuple[Any, ...], Runner] = {}


def convolve(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, *options: Any, eager: bool = False
) -> Tensor:
    """Run one convolution. `options` are stride, padding, dilation and groups, as the user gave them."""
    if backend != "auto" and backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}: choose from auto, {', '.join(BACKENDS)}")
    if not eager and torch.compiler.is_compiling():
        if backend == "auto":
            return _TORCH[rank](x, w, bias, *options)
        return torch.compiler.disable(convolve)(rank, backend, x, w, bias, *options, eager=True)
    if reason := _only_torch(x, w, bias):
        return _torch_instead(rank, backend, reason, options)(x, w, bias)
    if _C._is_any_autocast_enabled():
        x, w, bias = _autocast(x), _autocast(w), None if bias is None else _autocast(bias)

    key = (
        rank,
        backend,
        (x.shape, x.stride(), x.dtype, x.device),
        (w.shape, w.stride(), w.dtype, w.device),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        settings(),
        *[tuple(option) if type(option) is list else option for option in options],
    )
    try:
        run = _runners.get(key)
    except TypeError:  # an option that cannot be hashed
        return _prepare(rank, backend, x, w, bias, options)(x, w, bias)
    if run is None:
        run = _prepare(rank, backend, x, w, bias, options)
        if len(_runners) >= _MAX_RUNNERS:
            _runners.clear()
        if not (x.is_cuda and torch.cuda.is_current_stream_capturing()):  # a capture puts tuning off
            _runners[key] = run
    return run(x, w, bias)


def _only_torch(x: Tensor, w: Tensor, bias: Tensor | None) -> str | None:
    """Why no backend may take these tensors, if none may."""
    for tensor in (x, w) if bias is None else (x, w, bias):
        if type(tensor) not in _PLAIN or tensor.layout is not torch.strided or tensor.is_nested:
            return "it takes only plain, strided tensors"
        if tensor.requires_grad and torch.is_grad_enabled():
            return 'it has no backward pass; use backend="auto" or torch.no_grad()'
    if forward_ad._current_level >= 0 or _C._are_functorch_transforms_active():
        return "it does not run under forward-mode AD or torch.func transforms"
    return None


def _autocast(tensor: Tensor) -> Tensor:
    device = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def _torch(rank: int, options: tuple[Any, ...]) -> Runner:
    convolution = _TORCH[rank]
    options = tuple(tuple(option) if type(option) is list else option for option in options)
    return lambda x, w, bias: convolution(x, w, bias, *options)


def _torch_instead(rank: int, backend: str, reason: str, options: tuple[Any, ...]) -> Runner:
    """torch runs the call under "auto". Under a name it only gets to object to the arguments."""
    run = _torch(rank, options)

    def refuse(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        run(x, w, bias)
        raise _refusal(backend, reason)

    return run if backend == "auto" else refuse


def _refusal(backend: str, reason: object) -> UnsupportedError:
    return UnsupportedError(f"the {backend} backend cannot run this call: {reason}")


def _prepare(rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> Runner:
    if backend == "auto" and (not x.is_cuda or triton.missing(x.device)):
        return _torch(rank, options)
    try:
        call, appended = describe(rank, x, w, bias, *options)
    except (TypeError, ValueError) as error:
        return _torch_instead(rank, backend, str(error), options)
    if backend != "auto":
        run = _named(backend, call)
    elif not call.problem.x[0]:
        return _torch(rank, options)
    else:
        try:
            run = triton.prepare(call, only_if_faster=True)
        except UnsupportedError:
            return _torch(rank, options)

    def reshaped(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        if x.dim() == rank + 1:
            return reshaped(x.unsqueeze(0), w, bias).squeeze(0)
        return run(torch.constant_pad_nd(x, appended) if appended else x, w, bias)

    return reshaped if appended or x.dim() == rank + 1 else run


def _named(backend: str, call: Call) -> Runner:
    if reason := BACKENDS[backend].missing(call.device):
        raise _refusal(backend, reason)
    if not call.problem.x[0]:  # an empty batch leaves nothing to compute
        return lambda x, w, bias: x.new_empty(call.problem.y)
    try:
        return BACKENDS[backend].prepare(call)
    except UnsupportedError as error:
        raise _refusal(backend, error) from None
