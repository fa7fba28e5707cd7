"""Whatever is done to a converted model and to a plain copy of it, the two agree.

`CONVKIT_TEST_MODELS=5000 pytest tests/convkit/models/test_random_models.py --timeout 0` is the long run.
"""

import copy
import os
import pickle

import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import convkit
from tests.convkit.models.parts import Adapter, statuses, used_norm

WIDTH = 8
ROUTES = ["straight", "fork", "keep", "keep later", "read later", "scale", "skip norm", "twice", "on data", "add to x"]


class Padded(nn.Conv2d):
    def forward(self, x):
        return super().forward(F.pad(x, (1, 0, 0, 0))[..., :-1])


class Functional(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight, self.bias, 1, self.padding, 1, self.groups)


class Unit(nn.Module):
    """A convolution, a norm and an activation, joined as `route` says."""

    def __init__(self, conv, norm, activation, route):
        super().__init__()
        self.conv, self.norm, self.activation, self.route = conv, norm, activation, route
        self.interrupt = None

    def forward(self, x):
        route = self.route
        x = x.clone() if route == "add to x" else x
        y = self.conv(x)
        if self.interrupt == "between":
            raise KeyboardInterrupt
        if route == "keep":
            self.kept = y
        elif route == "scale" or (route == "on data" and x[0, 0, 0, 0] > 1e6):
            y = y * 2
        elif route == "add to x" and not torch.is_grad_enabled():
            x += 1
        extra = y.sin() if route == "fork" else self.conv(x) if route == "twice" else None
        z = self.activation(y.clone() if route == "skip norm" else self.norm(y))
        if self.interrupt == "after":
            raise KeyboardInterrupt
        if route == "keep later":
            self.kept = y
        extra = y if route in ("read later", "add to x") else extra
        return z if extra is None else z + extra


@st.composite
def models(draw):
    torch.manual_seed(draw(st.integers(0, 99)))
    units, convs, norms = [], [], []
    for _ in range(draw(st.integers(1, 3))):
        cls = draw(st.sampled_from([nn.Conv2d, nn.ConvTranspose2d, Padded, Functional]))
        size, groups = draw(st.sampled_from([1, 3])), draw(st.sampled_from([1, 2, WIDTH]))
        conv = cls(WIDTH, WIDTH, size, padding=size // 2, groups=groups, bias=draw(st.booleans()))
        if (computed := draw(st.sampled_from([None, None, None, "weight norm", "adapter"]))) == "adapter":
            parametrize.register_parametrization(conv, "weight", Adapter(conv.weight))
        elif computed:
            parametrizations.weight_norm(conv)
        convs.append(draw(st.sampled_from([conv, conv, conv, *convs])))
        norm = used_norm(nn.BatchNorm2d, WIDTH)
        norms.append(draw(st.sampled_from([norm, norm, norm, *norms])))
        parts = convs[-1], norms[-1], draw(st.sampled_from([nn.Identity(), nn.LeakyReLU(0.5, inplace=True)]))
        route = draw(st.sampled_from(["sequential"] * 5 + ["straight"] * 9 + ROUTES))
        units.append(nn.Sequential(*parts) if route == "sequential" else Unit(*parts, route))
    return nn.Sequential(*units).eval()


def record(module, inputs, *result):
    module.seen = (*result, *inputs)[0].detach().clone()


def negate(module, inputs, *result):
    return -(*result, *inputs)[0]


def pick(items, index):
    items = list(items)
    return items[index % len(items)]


def close(ours, torchs, tolerance=2e-3):
    assert type(ours) is torch.Tensor
    torch.testing.assert_close(ours, torchs, rtol=0, atol=tolerance * max(1, torchs.abs().max().item()))


indices, seeds = st.integers(0, 30), st.integers(0, 3)


class Twins(RuleBasedStateMachine):
    @initialize(model=models(), frozen=st.sampled_from([True, True, True, False]), last=st.booleans())
    def build(self, model, frozen, last):
        self.ours, self.torchs = convkit.convert(copy.deepcopy(model), frozen=frozen, channels_last=last), model
        self.dtype, self.context = torch.float32, torch.no_grad
        self.hooks, self.tracebacks, self.surprise = [], [], False

    @property
    def both(self):
        return self.ours, self.torchs

    def each(self, kind, index):
        """The same module of both models."""
        return [pick((m for m in model.modules() if isinstance(m, kind)), index) for model in self.both]

    def has(self, kind):
        return any(isinstance(module, kind) for module in self.torchs.modules())

    def input(self, seed, batch=2):
        return torch.randn(batch, WIDTH, 5, 4, generator=torch.Generator().manual_seed(seed)).to(self.dtype)

    def observed(self, model, x):
        """The result, and all that the call has left on the model."""
        found = [model(x)]
        for module in model.modules():
            found += [value + 0 for name in ("kept", "seen") if (value := vars(module).pop(name, None)) is not None]
        return found

    def compare(self, x, tolerance=2e-3):
        for _ in range(4):  # each of up to three layers may fail once, and only after a change of route that loses it
            try:
                found = self.observed(self.ours, x.clone())
                break
            except RuntimeError as error:
                assert self.surprise and "call the model again" in str(error)
                event("a result could not be had")
                for ours, torchs in zip(self.ours.buffers(), self.torchs.buffers(), strict=True):
                    ours.copy_(torchs)  # a norm in training mode may have counted the failed call
        for ours, torchs in zip(found, self.observed(self.torchs, x.clone()), strict=True):
            close(ours, torchs, tolerance)

    @invariant()
    def they_agree(self):
        with self.context():
            self.compare(self.input(0))
        event(f"a layer is folded: {'folded' in statuses(self.ours)}")

    @rule(context=st.sampled_from([torch.no_grad, torch.inference_mode]), seed=seeds, batch=st.sampled_from([1, 3]))
    def infer(self, context, seed, batch):
        self.context = context
        with context():
            self.compare(self.input(seed, batch))

    @precondition(lambda self: self.dtype == torch.float32 and not any(m.training for m in self.torchs.modules()))
    @rule(seed=seeds)
    def infer_under_autocast(self, seed):
        with self.context(), torch.autocast("cpu", torch.bfloat16):
            self.compare(self.input(seed), tolerance=0.1)

    @rule(index=indices, seed=seeds)
    def call_a_layer_alone(self, index, seed):
        with self.context():
            close(*(layer(self.input(seed)) for layer in self.each(nn.modules.conv._ConvNd, index)))

    @rule(seed=seeds)
    def take_gradients(self, seed):
        for model in self.both:
            x = self.input(seed).requires_grad_()
            self.observed(model, x)[0].sin().sum().backward()
            model.input_gradient = x.grad
        close(self.ours.input_gradient, self.torchs.input_gradient, tolerance=0.02)

    @rule(optimizer=st.sampled_from([torch.optim.SGD, torch.optim.AdamW]), fused=st.booleans(), index=indices)
    def step(self, optimizer, fused, index):
        for model in self.both:
            parameter = pick(model.parameters(), index)
            parameter.grad = torch.ones_like(parameter)
            optimizer([parameter], lr=0.05, fused=fused).step()

    @rule(index=indices, how=st.sampled_from(["in place", "data", "new data"]))
    def write(self, index, how):
        for model in self.both:
            tensor = pick((t for t in (*model.parameters(), *model.buffers()) if t.dim()), index)
            if how == "new data":
                tensor.data = tensor.data + 0.1
            else:
                (tensor.data if how == "data" else tensor.detach()).add_(0.1)

    @rule(assign=st.booleans())
    def load(self, assign):
        state = {name: t * 0.9 if t.dim() else t.clone() for name, t in self.torchs.state_dict().items()}
        for model in self.both:
            model.load_state_dict(copy.deepcopy(state), assign=assign)

    @rule(dtype=st.sampled_from([torch.float32, torch.float64]), last=st.booleans())
    def move(self, dtype, last):
        self.dtype = dtype
        for model in self.both:
            model.to(dtype, memory_format=torch.channels_last if last else torch.contiguous_format)

    @rule(index=indices, training=st.booleans())
    def set_mode(self, index, training):
        for module in self.each(nn.Module, index):
            module.train(training)

    @rule()
    def evaluate(self):
        self.ours.eval(), self.torchs.eval()

    @precondition(lambda self: self.has(Unit))
    @rule(index=indices, route=st.sampled_from(ROUTES))
    def take_another_route(self, index, route):
        self.surprise |= route == "add to x"  # the convolution's result is lost if its input changes
        for unit in self.each(Unit, index):
            unit.route = route

    @precondition(lambda self: self.has(Adapter))
    @rule(index=indices)
    def switch_an_adapter(self, index):
        for adapter in self.each(Adapter, index):
            adapter.enabled = not adapter.enabled

    @rule(index=indices, hook=st.sampled_from([record, negate]), before=st.booleans())
    def add_a_hook(self, index, hook, before):
        for layer in self.each((nn.modules.conv._ConvNd, nn.BatchNorm2d), index):
            self.hooks.append((layer.register_forward_pre_hook if before else layer.register_forward_hook)(hook))

    @precondition(lambda self: self.hooks)
    @rule()
    def remove_hooks(self):
        while self.hooks:
            self.hooks.pop().remove()

    @precondition(lambda self: self.has(Unit))
    @rule(index=indices, when=st.sampled_from(["between", "after"]), keep_traceback=st.booleans())
    def interrupt(self, index, when, keep_traceback):
        for model, unit in zip(self.both, self.each(Unit, index), strict=True):
            unit.interrupt = when
            try:
                with self.context():
                    model(self.input(1))
            except KeyboardInterrupt as error:
                self.tracebacks += [error] * keep_traceback
            unit.interrupt = None

    @rule(pickled=st.booleans())
    def copy(self, pickled):
        self.remove_hooks()
        pickled &= not self.has(parametrize.ParametrizationList)  # torch refuses
        self.ours, self.torchs = (pickle.loads(pickle.dumps(m)) if pickled else copy.deepcopy(m) for m in self.both)

    @rule(frozen=st.sampled_from([True, True, False]), last=st.booleans(), revert=st.booleans())
    def convert_again(self, frozen, last, revert):
        convkit.convert(convkit.revert(self.ours) if revert else self.ours, frozen=frozen, channels_last=last)


TestTwins = Twins.TestCase
TestTwins.settings = settings(
    max_examples=int(os.environ.get("CONVKIT_TEST_MODELS", 60)),
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
