"""Run a function with its graph rewritten, and compare it with eager torch in fp64.

Without a GPU our kernels run in Triton's interpreter. Inductor is left out, as it takes seconds for a graph.
"""

import copy
import logging
from dataclasses import dataclass

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.fx_passes.post_grad import remove_noop_ops
from torch.utils._pytree import tree_leaves

from convkit.backends import triton
from convkit.compile import gradients, merging, recomputation, slices
from convkit.compile.report import log
from convkit.compile.rewrite import rewrite

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


class Model(nn.Module):
    """`forward(model, *inputs)` with copies of these layers.

    They get new values, since a layer in a test's parameters was made before the seed was set.
    """

    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            self.add_module(name, copy.deepcopy(layer))
        for layer in self.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
            if "Norm" in type(layer).__name__:
                for tensor in layer.state_dict().values():
                    if tensor.is_floating_point():
                        tensor.uniform_(0.5, 1.5)
        self.to(DEVICE).eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


@dataclass
class Outcome:
    log: list[str]
    calls: list[str]  # the names of what the rewritten graphs call
    operators: list[tuple[str, str]]  # those of ours in the forward and backward graphs, each with its spec or chain
    copies: int = 0  # into the buffers of concatenations

    def count(self, operator):
        return [name for name, _ in self.operators].count(operator)

    @property
    def fused(self):
        """For each convolution, as the log has it."""
        others = ("batch counters", "other pixels", "is ours", "before the upsampling")
        lines = [line for line in self.log if not any(other in line for other in others)]
        return [next((p[7:] for p in line.split("; ") if p.startswith("fused: ")), "") for line in lines]


def _step(model, call, inputs, backward):
    """The results, the inputs as the call left them, the buffers and the gradients."""
    inputs = [x.detach().clone().requires_grad_(backward) for x in inputs]
    with torch.set_grad_enabled(backward):
        results = tree_leaves(call(*inputs))
    if backward:
        weights = [torch.linspace(-3, 3, y.numel(), device=y.device).mul(977).sin().view(y.shape) for y in results]
        sum((y * w).sum() for y, w in zip(results, weights, strict=True)).backward()
    gradients = [t.grad for t in (*inputs, *model.parameters()) if t.grad is not None]
    return results, [*inputs, *model.buffers(), *gradients]


def check(model, *inputs, ours=True, frozen=True, backward=False, tolerance=3e-5, later=(), off=(), **options):
    """Asserts torch's answer and layout, also for the `later` inputs.

    `ours` says who is expected to be faster: True, False, or "forward" if not for the gradients.
    """
    outcome = Outcome([], [], [])

    def finish(graph, examples):
        remove_noop_ops(graph.graph)
        graph.graph.eliminate_dead_code()
        merging.merge(graph.graph)
        outcome.copies -= len(graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))
        slices.place(graph.graph)
        outcome.copies += len(graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))
        graph.graph.lint()
        graph.recompile()
        for node in graph.graph.nodes:
            if str(node.target).startswith("convkit."):
                text = next((argument for argument in node.args if isinstance(argument, str)), "")
                outcome.operators.append((str(node.target).split(".")[1], text))
        return make_boxed_func(graph)

    def partition(joint, *arguments, **keywords):
        if "recomputation" not in off:
            recomputation.mark(joint.graph)
        return min_cut_rematerialization_partition(joint, *arguments, **keywords)

    def backend(graph, examples):
        rewrite(graph, examples, frozen, frozenset(off))
        nodes = [node for module in graph.modules() if hasattr(module, "graph") for node in module.graph.nodes]
        outcome.calls += [getattr(n.target, "__name__", n.target) for n in nodes if n.op.startswith("call")]
        return aot_autograd(fw_compiler=finish, partition_fn=partition)(graph, examples)

    handler = logging.Handler()
    handler.emit = lambda record: outcome.log.append(record.getMessage())
    model.zero_grad()
    eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, **options)
    with (
        pytest.MonkeyPatch.context() as patch,
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch._inductor.config.patch(freezing=frozen and not backward),  # Dynamo then keeps the weights in the graph
    ):
        patch.setattr(triton, "is_expected_to_win", lambda call, head_start: bool(ours))
        if ours == "forward":
            patch.setattr(gradients, "_wins", lambda call: False)
        if ours is not True:
            patch.setattr(triton, "fuses_all_steps", lambda call: False)
        patch.setattr(log, "handlers", [handler])
        patch.setattr(log, "isEnabledFor", lambda level: True)
        for given in (inputs, *later):
            results, others = _step(model, compiled, given, backward)
            plain = _step(eager, eager, given, backward)[0]
            expected = tree_leaves(_step(exact, exact, [x.double() for x in given], backward))
            layouts, eagers = ([(y.dtype, y.stride()) for y in each] for each in (results, plain))
            assert layouts == eagers, (layouts, eagers)
            for found, wanted in zip([*results, *others], expected, strict=True):
                scale = max(1, wanted.abs().max().item()) if wanted.numel() else 1
                torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=tolerance * scale)
    return outcome
