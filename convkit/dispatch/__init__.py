"""From the arguments of an eager call to its runner, which is prepared once for each kind of call.

`options` are stride, padding, dilation and groups as the user gave them, and then the output padding of a
transposed call.
"""

import contextlib
import marshal
from functools import partial
from typing import Any

import torch
from torch import Tensor, get_num_threads

from .. import choice
from ..backends import aten, cpu_choice, torch_faults
from ..backends.call import Call, Runner
from ..describe import describe, is_traced, settings
from ..problem import Shape
from ..torch_internals import (
    any_autocast_enabled,
    deterministic_algorithms,
    dispatch_mode_count,
    dispatch_modes,
    has_own_operators,
    is_transformed,
    mkldnn_enabled,
)
from . import portable
from .gradients import differentiable
from .suspects import may_meet_fault

Options = tuple[Any, ...]
Tensors = tuple[Tensor, Tensor, Tensor | None]
Prepared = tuple[str, Runner]  # with the name of its backend, or "torch"

_PLAIN_TORCH: dict[int, Any] = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_TRANSPOSED_TORCH: dict[int, Any] = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}
_PLAIN = (Tensor, torch.nn.Parameter)
_MAX_RUNNERS = 4096

_runners: dict[tuple[Any, ...], Prepared] = {}
# The variants of each shape that "auto" leaves to torch on the CPU. torch checks their arguments itself, so a short
# key will do, and that matters: after a convolution has emptied the processor's caches, the long key takes 25 µs.
_left_to_torch: dict[tuple[Any, ...], frozenset[Any]] = {}
_EVERY_VARIANT = frozenset([None])


class _UndescribedError(Exception):
    """The arguments describe no convolution that a backend knows. Nothing is cached for them."""


class Placeholder(Tensor):
    """A subclass that is no reason to leave a call to torch, since it can stop being one."""

    def settle(self, user: str) -> Tensor:
        """A plain tensor of the same value for `user`: this very object, wherever it can be changed in place."""
        raise NotImplementedError


class Record:
    """Receives the name of the backend that ran a call, or "torch"."""

    backend: str | None = None


def convolve(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, record: Record | None = None
) -> Tensor:
    if backend == "auto" and type(x) is Tensor and x.is_cpu:
        try:
            variants = _left_to_torch.get((x.shape, w.shape, options))
            known = variants is _EVERY_VARIANT or (variants and _variant(x, w, bias) in variants)
        except (AttributeError, RuntimeError, TypeError):  # no plain tensor, or an option that cannot be hashed
            known = False
        if known:
            if record:
                record.backend = "torch"
            if len(options) == 4:  # as `by_torch` does, without the cost of calling it
                stride, padding, dilation, groups = options
                return _PLAIN_TORCH[rank](x, w, bias, stride, padding, dilation, groups)
            return by_torch(rank, x, w, bias, options)
    if reason := only_torch(x, w) if bias is None else only_torch(x, w, bias):
        name, run = _torch_instead(rank, backend, reason, options)
    else:
        given = x, w, bias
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
            options_key(options),
        )
        try:
            name, run = _runners.get(key) or remember(
                _runners, key, x, _prepare(rank, backend, x, w, bias, options, training, given)
            )
        except _UndescribedError as error:
            name, run = _torch_instead(rank, backend, str(error), options)
    if record:
        record.backend = name
    return run(x, w, bias)


def _variant(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """What the CPU's choice of backend depends on, besides shapes and options."""
    state = get_num_threads(), mkldnn_enabled(), deterministic_algorithms(), any_autocast_enabled()
    return x.stride(), x.dtype, w.stride(), bias is None, state


def _leave_to_torch(call: Call, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, training: bool) -> None:
    """Make later calls like this one skip the long key. The tensors are the user's, before autocast."""
    with contextlib.suppress(TypeError):  # an option that cannot be hashed
        key = (x.shape, w.shape, options)
        if not cpu_choice.may_take_shape(call):
            remember(_left_to_torch, key, x, _EVERY_VARIANT)
        elif not training:  # which says nothing of the same call without gradients
            remember(_left_to_torch, key, x, _left_to_torch.get(key, frozenset()) | {_variant(x, w, bias)})


def options_key(options: Options) -> bytes | str:
    """A hashable form of `options` that tells 1 from 1.0 and True, as torch does."""
    try:
        return marshal.dumps(options, 2)
    except ValueError:  # such as a `torch.Size`
        return repr(options)


def signature(x: Tensor) -> tuple[Any, ...]:
    """All that a runner depends on, but for the layer. Only a choice of backend depends on the CPU's settings."""
    on_cpu = x.is_cpu and (get_num_threads(), mkldnn_enabled())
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


def are_plain(*tensors: Tensor | None) -> bool:
    return all(tensor is None or type(tensor) in _PLAIN for tensor in tensors)


def only_torch(*tensors: Tensor) -> str | None:
    """Why no backend may take these tensors, if none may."""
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
    """`by_torch` for a call that no backend can take.

    A layer that oneDNN gets wrong runs in float64, which it lacks.
    """
    if torch.jit.is_tracing() or (isinstance(w, Tensor) and has_own_operators(w)):
        return by_torch_portably(rank, x, w, bias, options)
    if not is_suspect(rank, x, w, bias, options):
        return by_torch(rank, x, w, bias, options)
    y = by_torch(rank, x.double(), w.double(), None if bias is None else bias.double(), options)
    return y.to(autocast_dtype(w))


def by_torch_portably(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """`by_torch` for a call that is run later and elsewhere, or whose weight must stay as it is."""
    if not _are_ordinary_on_cpu(x, w, bias):
        return by_torch(rank, x, w, bias, options)
    return portable.convolve(by_torch, autocast_dtype(w), rank, x, w, bias, options)


def is_suspect(rank: int, x: Tensor, w: Tensor, bias: Tensor | None, options: Options) -> bool:
    """Whether the arguments are ordinary ones for a layer that torch cannot be trusted with."""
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


def chosen(backend: str, call: Call) -> Prepared | None:
    """`choice.runner` with the name of the backend that it picks."""
    if (run := choice.runner(backend, call)) is None:
        return None
    if backend == "auto":
        backend = cpu_choice.instead_of_torch(call) or "triton"
    return backend, run


def reshaping(run: Runner, unbatched: bool, appended: Shape) -> Runner:
    """Wraps `run`, which takes the input as `describe` describes it, to take it as the user gave it."""

    def reshaped(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        x = x.unsqueeze(0) if unbatched else x
        y = run(torch.constant_pad_nd(x, appended) if appended else x, w, bias)
        return y.squeeze(0) if unbatched else y

    return reshaped if appended or unbatched else run


def _torch_instead(rank: int, backend: str, reason: str, options: Options) -> Prepared:
    """Prepares a call that no backend takes.

    torch runs the call under "auto". Under a name it only gets to object to the arguments.
    """
    choice.check_name(backend)
    run = torch_runner(rank, options)

    def refuse(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        run(x, w, bias)
        raise choice.refusal(backend, reason)

    return "torch", partial(by_torch_safely, rank, options=options) if backend == "auto" else refuse


def _is_captured() -> bool:
    """Whether `convkit.capture` is recording.

    It sees only torch's own convolution, whichever backend a model names.
    """
    return any(getattr(mode, "records_convolutions", False) for mode in dispatch_modes())


def _prepare(
    rank: int, backend: str, x: Tensor, w: Tensor, bias: Tensor | None, options: Options, training: bool, given: Tensors
) -> Prepared:
    choice.check_name(backend)
    torchs = "torch", torch_runner(rank, options)
    if x.is_meta or _is_captured() or (backend == "auto" and not (x.is_cpu or x.is_cuda)):
        return torchs
    if backend == "auto" and is_traced():
        return _torch_instead(rank, backend, "the call is traced", options)
    try:
        if options[4:] == (None,):
            raise TypeError("output_padding must be numbers")
        call, appended = describe(rank, x, w, bias, *options)
    except (TypeError, ValueError) as error:
        raise _UndescribedError(error) from None
    trains_on_cpu = backend == "auto" and x.is_cpu and training
    prepared = _for_training_on_cpu(call) if trains_on_cpu else chosen(backend, call)
    if prepared:
        name, run = prepared
        return name, reshaping(differentiable(backend, call, run) if training else run, x.dim() == rank + 1, appended)
    if x.is_cpu and not torch_faults.concerns_shape(call.problem):  # the short key tells too few calls apart
        _leave_to_torch(call, *given, options, training)
    return torchs


def _for_training_on_cpu(call: Call) -> Prepared | None:
    """torch's backward pass is the same kernels with less Python, so `auto` takes only what it gets wrong."""
    if not cpu_choice.round_faults(call, backward=True):
        return None
    return chosen("auto", call) or ("torch", aten.runner(aten.torchs_convolution, call))
