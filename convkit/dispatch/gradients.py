"""The backward pass. The input's gradient is the adjoint convolution, and the weight's is a call of its own."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .. import choice
from ..backends import BACKENDS, aten, cpu_choice
from ..backends.call import Call, Runner, in_layout
from ..calibration.cpu import INPUT_GRADIENT, PASSES, WEIGHT_GRADIENT
from ..torch_internals import any_autocast_enabled, disable_autocast, has_storage

Wanted = tuple[bool, ...]  # input, weight, bias


class Gradients:
    """Computes the gradients of one call.

    Each kernel is prepared on first use: a forward pass may never be followed by a backward one.
    """

    def __init__(self, backend: str, call: Call, cpu_backends: Mapping[str, str] | None = None) -> None:
        """`cpu_backends` are those that `auto` has chosen for the passes on a CPU, if it has already."""
        if getattr(BACKENDS.get(backend), "FORWARD_ONLY", False):
            raise choice.refusal(backend, 'it has no backward pass; use backend="auto" or torch.no_grad()')
        self._backend, self._call, self._problem = backend, call, call.problem
        self._torch_is_faulty = cpu_choice.backend_avoiding_faults(call, backward=True) is not None
        if backend != "auto" or call.device.type != "cpu":
            self._backends: Mapping[str, str] = dict.fromkeys(PASSES, backend)
        else:
            self._backends = cpu_backends or cpu_choice.choose(call, PASSES).backends
        self._input_shape = self._problem.adjoint.y  # see `Problem.adjoint`
        self._weight_runners: dict[bool, Runner | None] = {}

    @cached_property
    def _input_runner(self) -> Runner | None:
        return self._runner(INPUT_GRADIENT, self._call.for_input_gradient())

    def _weight_runner(self, bias: bool) -> Runner | None:
        if bias not in self._weight_runners:
            self._weight_runners[bias] = self._runner(WEIGHT_GRADIENT, self._call.for_weight_gradient(bias))
        return self._weight_runners[bias]

    def _runner(self, which: str, call: Call) -> Runner | None:
        return choice.runner(self._backends[which], call) if which in self._backends else None

    def __call__(self, dy: Tensor, x: Tensor, w: Tensor, wanted: Wanted) -> list[Tensor | None]:
        p = self._problem
        is_plain = _is_plain(dy)
        is_differentiated = torch.is_grad_enabled() or (is_plain and unpack_dual(dy).tangent is not None)
        if is_differentiated and self._backend != "auto":
            raise choice.refusal(self._backend, 'it has no second derivatives; use backend="auto"')
        if is_differentiated or not is_plain or not p.x[0]:
            return self._by_torch(dy, x, w, wanted)
        # Hooks on saved tensors, such as `save_on_cpu`, may hand them back in another layout.
        if self._call.x_layout:
            x = in_layout(x, self._call.x_layout)
        if self._call.w_layout:
            w = in_layout(w, self._call.w_layout)
        dy = in_layout(dy, p.layout)
        found: list[Any] = [None, None, None]
        if wanted[0] and (run := self._input_runner):
            found[0] = run(dy, w, None)
            if self._input_shape != p.x:
                found[0] = found[0][tuple(map(slice, p.x))]
        if wanted[1] and (run := self._weight_runner(wanted[2])):
            if p.transposed:
                found[1] = run(dy, self._as_adjoint_result(x), None)
            else:
                found[2] = dy.new_empty(p.w[0]) if wanted[2] else None
                found[1] = run(x, dy, found[2])
        # oneDNN computes the bias's gradient along with the weight's
        leaves_weight_to_torch = wanted[1] and found[1] is None
        if wanted[2] and found[2] is None and not (leaves_weight_to_torch and dy.is_cpu):
            found[2] = aten.bias_gradient(dy)
        left = (wanted[0] and found[0] is None, leaves_weight_to_torch, wanted[2] and found[2] is None)
        if any(left):
            torchs = aten.torchs_gradients(p, dy, x, w, left)
            return [theirs if use else ours for use, theirs, ours in zip(left, torchs, found, strict=True)]
        return found

    def _by_torch(self, dy: Tensor, x: Tensor, w: Tensor, wanted: Wanted) -> list[Tensor | None]:
        if not self._torch_is_faulty:
            return list(aten.torchs_gradients(self._problem, dy, x, w, wanted))
        found = aten.torchs_gradients(self._problem, dy.double(), x.double(), w.double(), wanted)  # never on oneDNN
        return [None if gradient is None else gradient.to(x.dtype) for gradient in found]

    def _as_adjoint_result(self, x: Tensor) -> Tensor:
        p = self._problem
        if self._input_shape != p.x:
            missing = map(int.__sub__, reversed(self._input_shape), reversed(p.x))
            x = torch.constant_pad_nd(x, [n for end in missing for n in (0, end)])
        return in_layout(x, p.layout)


def _is_plain(dy: Tensor) -> bool:
    """Whether a kernel can read `dy`.

    A gradient that is batched, as in a vectorised Jacobian, has no memory of its own to give to a kernel.
    """
    return type(dy) is Tensor and has_storage(dy)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, run: Runner, gradients: Gradients) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.gradients = gradients
        y = run(x, w, bias)
        return y if y._base is None else y.detach()  # autograd forbids changing a custom function's view in place

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        if any_autocast_enabled():
            with disable_autocast():
                return *ctx.gradients(dy, x, w, wanted), None, None
        return *ctx.gradients(dy, x, w, wanted), None, None


def differentiable(run: Runner, gradients: Gradients) -> Runner:
    return lambda x, w, bias: _Convolution.apply(x, w, bias, run, gradients)
