"""From the arguments of an eager call to its runner, which is prepared once for each kind of call.

`options` are stride, padding, dilation and groups as the user gave them, and then the output padding of a
transposed call.
"""

import contextlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import choice
from ..backends.call import Runner
from ..describe import describe, settings
from ..problem import Shape
from ..torch_internals import any_autocast_enabled, dispatch_mode_count, dispatch_modes, is_transformed, mkldnn_enabled
from .gradients import differentiable

Options = tuple[Any, ...]

_PLAIN_TORCH: dict[int, Any] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED_TORCH: dict[int, Any] = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
_PLAIN = (Tensor, torch.nn.Parameter)
_MAX_RUNNERS = 4096

_runners: dict[tuple[Any, ...], Runner] = {}
# The CPU calls that "auto" leaves to torch. torch is never wrong, so a short key will do, and that matters: after
# a convolution has emptied the processor's caches, the long key takes 25 µs.
_left_to_torch: dict[tuple[Any, ...], Runner] = {}


def convolve(rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    if backend == "auto" and type(x) is Tensor and x.is_cpu:
        try:
            run = _left_to_torch.get((rank, x.shape, x.stride(), w.shape, options))
        except (AttributeError, RuntimeError, TypeError):  # no plain tensor, or an option that cannot be hashed
            run = None
        if run:
            return run(x, w, bias)
    if reason := only_torch(x, w, bias):
        return _torch_instead(rank, backend, reason, options)(x, w, bias)
    if any_autocast_enabled():
        x, w, bias = autocast(x), autocast(w), None if bias is None else autocast(bias)
    training = torch.is_grad_enabled() and (
        x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
    )
    key = (
        rank,
        backend,
        training,
        signature(x) if backend == "auto" else (x.shape, x.stride(), x.dtype, x.device, settings()),
        (w.shape, w.stride(), w.dtype, w.device),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        *[tuple(option) if type(option) is list else option for option in options],
    )
    try:
        run = _runners.get(key)
    except TypeError:  # an option that cannot be hashed
        return _prepare(rank, backend, x, w, bias, options, training)(x, w, bias)
    if run is None:
        run = remember(_runners, key, x, _prepare(rank, backend, x, w, bias, options, training))
    return run(x, w, bias)


def signature(x: Tensor) -> tuple[Any, ...]:
    """All that a runner depends on, but for the layer. Only a choice of backend depends on the CPU's settings."""
    on_cpu = x.is_cpu and (torch.get_num_threads(), mkldnn_enabled())
    return x.shape, x.stride(), x.dtype, x.device, on_cpu, settings()


def remember(cache: dict[Any, Any], key: Any, x: Tensor, prepared: Any) -> Any:
    if len(cache) >= _MAX_RUNNERS:
        cache.clear()
    # A graph capture puts tuning off, and the next dispatch mode may want something else.
    if not (x.is_cuda and torch.cuda.is_current_stream_capturing()) and not dispatch_mode_count():
        cache[key] = prepared
    return prepared


def forget() -> None:
    """Make later calls choose again, as after tuning."""
    _runners.clear()
    _left_to_torch.clear()


def only_torch(x: Tensor, w: Tensor, bias: Tensor | None) -> str | None:
    """Why no backend may take these tensors, if none may."""
    for tensor in (x, w) if bias is None else (x, w, bias):
        if type(tensor) not in _PLAIN or tensor.layout is not torch.strided or tensor.is_nested:
            return "it takes only plain, strided tensors"
    if is_transformed():
        return "it does not run under forward-mode AD or torch.func transforms"
    return None


def autocast(tensor: Tensor) -> Tensor:
    device = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def torch_runner(rank: int, options: Options) -> Runner:
    convolution = _PLAIN_TORCH[rank]
    options = tuple(tuple(option) if type(option) is list else option for option in options)
    if len(options) > 4:
        stride, padding, dilation, groups, output_padding = options
        convolution, options = _TRANSPOSED_TORCH[rank], (stride, padding, output_padding, groups, dilation)
    return lambda x, w, bias: convolution(x, w, bias, *options)


def reshaping(run: Runner, unbatched: bool, appended: Shape) -> Runner:
    """`run` takes the input as `describe` describes it; this takes it as the user gave it."""

    def reshaped(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        x = x.unsqueeze(0) if unbatched else x
        y = run(torch.constant_pad_nd(x, appended) if appended else x, w, bias)
        return y.squeeze(0) if unbatched else y

    return reshaped if appended or unbatched else run


def _torch_instead(rank: int, backend: str, reason: str, options: Options) -> Runner:
    """torch runs the call under "auto". Under a name it only gets to object to the arguments."""
    choice.check_name(backend)
    run = torch_runner(rank, options)

    def refuse(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        run(x, w, bias)
        raise choice.refusal(backend, reason)

    return run if backend == "auto" else refuse


def _is_captured() -> bool:
    """`convkit.capture` sees only torch's own convolution, whichever backend a model names."""
    return any(getattr(mode, "records_convolutions", False) for mode in dispatch_modes())


def _prepare(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, training: bool
) -> Runner:
    choice.check_name(backend)
    # A meta tensor has nothing to compute. On the CPU, torch's backward pass is the same kernels with less Python.
    if x.is_meta or _is_captured() or (backend == "auto" and not x.is_cuda and (training or not x.is_cpu)):
        return torch_runner(rank, options)
    try:
        if options[4:] == (None,):
            raise TypeError("output_padding must be numbers")
        call, appended = describe(rank, x, w, bias, *options)
    except (TypeError, ValueError) as error:
        return _torch_instead(rank, backend, str(error), options)
    run = choice.runner(backend, call)
    if run is None:
        run = torch_runner(rank, options)
        if x.is_cpu:
            with contextlib.suppress(TypeError):
                remember(_left_to_torch, (rank, x.shape, x.stride(), w.shape, options), x, run)
        return run
    return reshaping(differentiable(backend, call, run) if training else run, x.dim() == rank + 1, appended)
