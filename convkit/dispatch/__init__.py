"""The eager path: finds the runner for a call's arguments, and prepares it once for each kind of call.

`options` are stride, padding, dilation and groups as the user gave them, and then the output padding of a
transposed call.
"""

import marshal
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, get_num_threads

from .. import choice
from ..backends import aten, cpu_choice, torch_faults
from ..backends.call import Call, Runner
from ..calibration.cpu import FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
from ..describe import describe, is_traced, settings
from ..problem import Shape
from ..torch_internals import (
    any_autocast_enabled,
    cpu_rounds_fp32,
    dispatch_mode_count,
    dispatch_modes,
    has_own_operators,
    is_transformed,
    mkldnn_enabled,
)
from . import left_to_torch, portable
from .gradients import Gradients, differentiable
from .suspects import may_meet_fault

Options = tuple[Any, ...]
Tensors = tuple[Tensor, Tensor, Tensor | None]
Passes = tuple[str, ...]
Prepared = tuple[str, Runner]  # with the name of its backend, or "torch"


class _Route(NamedTuple):
    backend: str  # or "torch"
    run: Runner
    why: str | None = None  # why `auto` chose that backend, on a CPU
    is_always_torchs: bool = False  # whether `left_to_torch` may cache the choice


_PLAIN_TORCH: dict[int, Any] = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_TRANSPOSED_TORCH: dict[int, Any] = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}
_PLAIN = (Tensor, torch.nn.Parameter)
_MAX_RUNNERS = 4096
_INFERENCE: Passes = (FORWARD,)
_PASSES = {  # by whether the input, and whether weight or bias, take a gradient
    (False, False): _INFERENCE,
    (True, False): (FORWARD, INPUT_GRADIENT),
    (False, True): (FORWARD, WEIGHT_GRADIENT),
    (True, True): (FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT),
}

_runners: dict[tuple[Any, ...], _Route] = {}


class _UndescribedError(Exception):
    """The arguments describe no convolution that a backend knows. Nothing is cached for them."""


class Placeholder(Tensor):
    """A tensor subclass that can turn into a plain tensor, so that our backends can still take it."""

    def settle(self, user: str) -> Tensor:
        """Returns a plain tensor of the same value: this same object, if it can be changed in place.

        `user` names the operation that needs the value.
        """
        raise NotImplementedError


class Record:
    """Receives the name of the backend that ran a call, or "torch", and why `auto` chose it on a CPU."""

    backend: str | None = None
    why: str | None = None


def convolve(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, record: Record | None = None
) -> Tensor:
    if backend == "auto" and (why := left_to_torch.why(x, w, bias, options)):
        if record:
            record.backend, record.why = "torch", why
        if len(options) == 4:  # as `by_torch` does, without the cost of calling it
            stride, padding, dilation, groups = options
            return _PLAIN_TORCH[rank](x, w, bias, stride, padding, dilation, groups)
        return by_torch(rank, x, w, bias, options)
    return look_up_and_convolve(rank, backend, x, w, bias, options, record)


def look_up_and_convolve(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, record: Record | None = None
) -> Tensor:
    """Does the work of `convolve` for a caller that has already checked `left_to_torch`."""
    reason = why_only_torch(x, w) if bias is None else why_only_torch(x, w, bias)
    if reason:
        route = _route_to_torch(rank, backend, reason, options)
    else:
        given = x, w, bias
        if any_autocast_enabled():
            x, w, bias = autocast(x), autocast(w), None if bias is None else autocast(bias)
        passes = _INFERENCE
        if torch.is_grad_enabled():
            passes = _PASSES[x.requires_grad, w.requires_grad or (bias is not None and bias.requires_grad)]
        key = (
            rank,
            backend,
            passes,
            signature(x) if backend == "auto" else (x.shape, x.stride(), x.dtype, x.device, settings()),
            (w.shape, w.stride(), w.dtype, w.device),
            None if bias is None else (bias.shape, bias.dtype, bias.device),
            options_key(options),
        )
        try:
            route = _runners.get(key) or remember(
                _runners, key, x, _prepare(rank, backend, x, w, bias, options, passes)
            )
        except _UndescribedError as error:
            route = _route_to_torch(rank, backend, str(error), options)
        if route.is_always_torchs:
            left_to_torch.add(*given, options, route.why)
    if record:
        record.backend, record.why = route.backend, route.why
    return route.run(x, w, bias)


def options_key(options: Options) -> bytes | str:
    """A hashable form of `options` that tells 1 from 1.0 and True, as torch does."""
    try:
        return marshal.dumps(options, 2)
    except ValueError:  # such as a `torch.Size`
        return repr(options)


def signature(x: Tensor) -> tuple[Any, ...]:
    """Returns the part of a cache key that describes the input and torch's settings.

    The CPU's settings are in it because `auto`'s choice of backend depends on them.
    """
    on_cpu = x.is_cpu and (get_num_threads(), mkldnn_enabled(), cpu_rounds_fp32())
    return x.shape, x.stride(), x.dtype, x.device, on_cpu, settings()


def remember(cache: dict[Any, Any], key: Any, x: Tensor, prepared: Any) -> Any:
    if len(cache) >= _MAX_RUNNERS:
        cache.clear()
    # Nothing is cached during a CUDA graph capture, which postpones tuning, or under a dispatch mode, since the next
    # mode may need another route.
    if not (x.is_cuda and torch.cuda.is_current_stream_capturing()) and not dispatch_mode_count():
        cache[key] = prepared
    return prepared


def forget() -> None:
    """Make later calls choose again, as after tuning."""
    _runners.clear()
    left_to_torch.forget()


def are_plain(*tensors: Tensor | None) -> bool:
    return all(tensor is None or type(tensor) in _PLAIN for tensor in tensors)


def why_only_torch(*tensors: Tensor) -> str | None:
    """Returns the reason why only torch can take these tensors, or None if our backends can."""
    for tensor in tensors:
        plain = type(tensor) in _PLAIN or (isinstance(tensor, Placeholder) and tensor.settle("a convolution") is tensor)
        if not plain or tensor.layout is not torch.strided or tensor.is_nested:
            return "it takes only plain, strided tensors"
    if is_transformed():
        return "it does not run under forward-mode AD or torch.func transforms"
    return None


def autocast(tensor: Tensor) -> Tensor:
    dtype = autocast_dtype(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype that torch's convolution would read the tensor in."""
    device = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def by_torch(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    if len(options) == 4:
        return _PLAIN_TORCH[rank](x, w, bias, *options)
    stride, padding, dilation, groups, output_padding = options
    return _TRANSPOSED_TORCH[rank](x, w, bias, stride, padding, output_padding, groups, dilation)


def by_torch_safely(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """Runs on torch a call that no backend can take, avoiding torch's known faults.

    A layer that oneDNN gets wrong is run in float64, which oneDNN does not support.
    """
    if torch.jit.is_tracing() or (isinstance(w, Tensor) and has_own_operators(w)):
        return by_torch_portably(rank, x, w, bias, options)
    if not is_suspect(rank, x, w, bias, options):
        return by_torch(rank, x, w, bias, options)
    y = by_torch(rank, x.double(), w.double(), None if bias is None else bias.double(), options)
    return y.to(autocast_dtype(w))


def by_torch_portably(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """Avoids torch's known faults with torch's operators alone, for a recorded call or a weight of a special class."""
    if not _are_ordinary_on_cpu(x, w, bias):
        return by_torch(rank, x, w, bias, options)
    return portable.convolve(by_torch, autocast_dtype(w), rank, x, w, bias, options)


def is_suspect(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> bool:
    """Whether this is an ordinary CPU call of a layer that torch may compute wrongly."""
    if not _are_ordinary_on_cpu(x, w, bias):
        return False
    return may_meet_fault(rank, x.shape, w.shape, autocast_dtype(w), options, backward=torch.is_grad_enabled())


def _are_ordinary_on_cpu(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    if not isinstance(x, Tensor) or not x.is_cpu:
        return False
    for tensor in (x, w) if bias is None else (x, w, bias):
        if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided or tensor.is_nested:
            return False
        if autocast_dtype(tensor) != autocast_dtype(x):
            return False
    return True


def torch_runner(rank: int, options: Options) -> Runner:
    options = tuple(tuple(option) if type(option) is list else option for option in options)  # a list may change
    if len(options) > 4:
        return lambda x, w, bias: by_torch(rank, x, w, bias, options)
    convolution = _PLAIN_TORCH[rank]
    return lambda x, w, bias: convolution(x, w, bias, *options)


def choose_runner(backend: str, call: Call) -> Prepared | None:
    """Returns the name of the backend that `choice.runner` picks and its runner, or None for torch."""
    if (run := choice.runner(backend, call)) is None:
        return None
    return "triton" if backend == "auto" else backend, run


def with_reshaping(run: Runner, unbatched: bool, appended: Shape) -> Runner:
    """Wraps `run` to add the batch dimension and the uneven padding that `describe` assumed."""

    def reshaped(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        x = x.unsqueeze(0) if unbatched else x
        y = run(torch.constant_pad_nd(x, appended) if appended else x, w, bias)
        return y.squeeze(0) if unbatched else y

    return reshaped if appended or unbatched else run


def _route_to_torch(rank: int, backend: str, reason: str, options: Options) -> _Route:
    """Prepares a call that no backend takes.

    Under "auto", torch runs it. Under a named backend, torch runs it only to raise its own error for bad arguments, and
    the call is then refused.
    """
    choice.check_name(backend)
    run = torch_runner(rank, options)

    def refuse(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        run(x, w, bias)
        raise choice.refusal(backend, reason)

    return _Route("torch", partial(by_torch_safely, rank, options=options) if backend == "auto" else refuse)


def _is_recorded_by_capture() -> bool:
    """Whether `convkit.capture` is recording.

    It sees only torch's own convolution, whichever backend a model names.
    """
    return any(getattr(mode, "records_convolutions", False) for mode in dispatch_modes())


def _prepare(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, passes: Passes
) -> _Route:
    choice.check_name(backend)
    torchs = torch_runner(rank, options)
    if x.is_meta or _is_recorded_by_capture() or (backend == "auto" and not (x.is_cpu or x.is_cuda)):
        return _Route("torch", torchs)
    if backend == "auto" and is_traced():
        return _route_to_torch(rank, backend, "the call is traced", options)
    try:
        if options[4:] == (None,):
            raise TypeError("output_padding must be numbers")
        call, appended = describe(rank, x, w, bias, *options)
    except (TypeError, ValueError) as error:
        raise _UndescribedError(error) from None

    cpu_backends, why = None, None
    if backend == "auto" and x.is_cpu:
        cpu_backends, why = cpu_choice.choose(call, passes)
        prepared = _on_cpu(call, cpu_backends)
    else:
        prepared = choose_runner(backend, call)
    if not prepared:
        return _Route("torch", torchs, why, x.is_cpu and _is_always_left_to_torch(call, passes))
    name, run = prepared
    if passes is not _INFERENCE:
        run = differentiable(run, Gradients(backend, call, cpu_backends))
    return _Route(name, with_reshaping(run, x.dim() == rank + 1, appended), why)


def _on_cpu(call: Call, backends: dict[str, str]) -> Prepared | None:
    if FORWARD in backends:
        return choose_runner(backends[FORWARD], call)
    return ("torch", aten.runner(aten.torchs_convolution, call)) if backends else None


def _is_always_left_to_torch(call: Call, passes: Passes) -> bool:
    """Whether the call would be left to torch under all the settings that the cache in `left_to_torch` ignores."""
    if torch_faults.concerns_shape(call.problem) or not mkldnn_enabled() or cpu_rounds_fp32():
        return False
    if any_autocast_enabled() and call.problem.dtype == "float16":  # the next autocast may be to bf16
        return False
    return not cpu_choice.choose(replace(call, deterministic=not call.deterministic), passes).backends
