"""Random programs of convolutions and all that the backend looks at around them."""

import random

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = [
    "F.relu({})",
    "F.relu({}, inplace=True)",
    "F.dropout({}, training=False)",
    "F.leaky_relu({}, 0.2)",
    "F.silu({})",
    "F.gelu({})",
    "F.gelu({}, approximate='tanh')",
    "{}.tanh()",
    "torch.sigmoid({})",
    "F.hardswish({})",
    "F.relu6({})",
    "F.elu({}, 0.7)",
    "F.mish({})",
    "F.prelu({}, x.flatten()[:1].cos())",
    "(lambda y: y * y.sigmoid())({})",
    "(lambda y: y * F.relu6(y + 3) / 6)({})",
]


class Program(nn.Module):
    """Its `source` is the code of its forward pass.

    It is written a statement at a time, and run in fp64 after each. One that eager torch refuses is taken back.
    It takes inputs of each of its `input_shapes`.
    """

    def __init__(self, seed, channels, statements):
        super().__init__()
        self.random = r = random.Random(seed)
        torch.manual_seed(seed)
        self.rank, self.channels, self.layers = r.choice([1, 2, 2, 2, 3]), channels, nn.ModuleList()
        sizes = [r.randint(*{1: (6, 12), 2: (4, 6), 3: (3, 4)}[self.rank]) for _ in range(self.rank)]
        self.input_shapes = [(r.choice([1, 2, 2, 2]), channels, *sizes)]
        if r.random() < 0.25:
            self.input_shapes.append((3, channels, *sizes[:-1], sizes[-1] + r.randint(1, 2)))
        self.backward, self.lines = r.random() < 0.5, ["v0 = x"]
        self.train(self.backward and r.random() < 0.85)
        self.shapes = self._try(self.lines)
        while len(self.lines) <= statements:
            kept = len(self.layers)
            lines = self.lines + r.choice([self._block, self._block, self._block, *self._others()])()
            if shapes := self._try(lines):
                self.lines, self.shapes = lines, shapes
            else:
                del self.layers[kept:]
        self.results = sorted({self._last, *r.choices(range(len(self.shapes)), k=r.randint(1, 3))} - {0}) or [0]
        self.source = self._source(self.lines, self.results)
        self.float()

    def function(self):
        """The forward pass, as a function of this module or a copy, and of the input."""
        return _define(self.source)

    @property
    def _last(self):
        return len(self.shapes) - 1

    def _source(self, lines, results):
        returned = "".join(f"v{number}, " for number in results)
        return "\n    ".join(["def forward(m, x):", *lines, f"return {returned}"])

    def _try(self, lines):
        """The shapes of the values for the first input, or None if the program fails or they are out of bounds."""
        forward = _define(self._source(lines, range(sum(" = " in line for line in lines))))
        for shape in reversed(self.input_shapes):
            x = torch.randn(shape, dtype=torch.float64, requires_grad=self.backward)
            try:
                values = forward(self.double(), x * 1)
                if self.backward:
                    sum(value.sum() for value in values).backward()
            except (RuntimeError, ValueError, IndexError):
                return None
        self.zero_grad()
        shapes = [value.shape for value in values]
        return shapes if all(8 <= shape[2:].numel() <= 300 and shape[1] <= 64 for shape in shapes[1:]) else None

    def _layer(self, kind, *arguments, **options):
        """Some layers are frozen, and some norms are in the other mode than the program."""
        layer = getattr(nn, kind.format(self.rank))(*arguments, **options)
        if "Norm" in kind:
            for tensor in layer.state_dict().values():
                if tensor.is_floating_point():
                    tensor.uniform_(0.5, 1.5)
        for parameter in layer.parameters():
            parameter.requires_grad_(self.random.random() < 0.85)
        self.layers.append(layer.train(self.training != (self.random.random() < 0.1)))
        return f"m.layers[{len(self.layers) - 1}]"

    def _any(self, like=None):
        """The number of a value, most often the newest."""
        numbers = [n for n, shape in enumerate(self.shapes) if like in (None, shape)] or [self._last]
        return numbers[-1] if like is None and self.random.random() < 0.7 else self.random.choice(numbers)

    def _block(self):
        """A convolution, with some of the steps that may come before and after it."""
        r, rank, source, c = self.random, self.rank, self._any(), self.channels
        before, steps = self.shapes[source][1], []
        if r.random() < 0.35:
            earlier = [self._scaling(), self._norm(before), self._scaling(), self._activation()]
            earlier.insert(r.randint(2, 4), f"{{}} + v{self._any(self.shapes[source])}" if r.random() < 0.3 else "{}")
            steps += [step for step in earlier if step != "{}" and r.random() < 0.6]
        if rank == 3 and r.random() < 0.3:
            steps.append(f"torch.cat([v{self._any(self.shapes[source])}[:, :, -{r.randint(1, 2)}:], {{}}], 2)")
        mode = r.choice(["constant", "constant", "reflect", "replicate", "circular"])
        if padded := r.random() < 0.3:
            steps.append(f"F.pad({{}}, {[r.randint(0, 2) for _ in range(2 * rank)]}, {mode!r})")
        elif r.random() < 0.2:
            steps.append("F.interpolate({}, scale_factor=2)")
        kernel, stride = r.choice([1, 1, 2, 3, 3]), r.choice([1, 1, 1, 2])
        options = {"groups": r.choice([1, 1, 2, c]), "bias": r.random() < 0.5}
        kind = "ConvTranspose{}d" if r.random() < 0.12 else "Conv{}d"
        padding = 0 if padded and mode != "constant" else kernel // 2
        steps.append(self._layer(kind, before, c, kernel, stride, padding, **options) + "({})")
        residual = r.choice(["{{}} + v{}", "v{} + {{}}", "{{}}.add_(v{})"]).format(self._any(self.shapes[source]))
        later = [
            (0.15, residual),
            (0.15, self._scaling()),
            (0.7, self._norm(c)),
            (0.3, residual),
            (0.7, self._activation()),
            (0.15, residual),
        ]
        steps += [step for chance, step in later if r.random() < chance]
        lines, name = [], f"v{source}"
        for number, step in enumerate(steps, len(self.shapes)):
            lines.append(f"v{number} = {step.format(name)}")
            name = f"v{number}"
        return lines

    def _activation(self):
        vector = f"x[:1, :, :1].mean({list(range(2, 2 + self.rank))}, True).cos()"
        snake = f"(lambda y, a: y + (a * y).sin() ** 2 / (a + 2))({{}}, {vector})"
        return self.random.choice([*ACTIVATIONS, snake])

    def _scaling(self):
        """With a constant, or with a number for each channel of each sample, or of the first."""
        other = self.random.choice(["0.7", "x[:, :, :1].mean({}, True).cos()", "x[:1, :, :1].mean({}, True).cos()"])
        other = other.format(list(range(2, 2 + self.rank)))
        return self.random.choice(["{} * " + other, "{} + " + other, "{}.mul_(" + other + ")"])

    def _norm(self, channels):
        if self.random.random() < 0.2:
            layer_norm = self._layer("LayerNorm", channels) + "({}.movedim(1, -1)).movedim(-1, 1)"
            return self.random.choice([layer_norm, "F.normalize({})"])
        kind, arguments = self.random.choice(
            [("BatchNorm{}d", [channels])] * 3 + [("GroupNorm", [2, channels]), ("InstanceNorm{}d", [channels])]
        )
        options = {"affine": self.random.random() < 0.8}
        if kind != "GroupNorm":
            options |= self.random.choice([{}, {}, {"momentum": 0.3}, {"track_running_stats": kind != "BatchNorm{}d"}])
        return self._layer(kind, *arguments, **options) + "({})"

    def _others(self):
        r, new, number = self.random, f"v{len(self.shapes)}", self._any()
        value, other = f"v{number}", f"v{self._any(self.shapes[number])}"
        layer = r.randrange(len(self.layers) + 1)  # to be used a second time
        statements = [
            f"{new} = torch.cat([{value}, {other}], 1)",
            f"{new} = torch.cat([{other}, {value}, v{self._any()}], 1)",
            f"{new} = {value}.flatten(1).view({value}.shape)",
            f"{new} = {value}[..., 1:]",
            f"{new} = {value}.split({self.channels}, 1)[{r.choice([0, -1])}]",
            f"{new} = {value}.contiguous()",
            f"{new} = F.max_pool2d({value}, 3, {r.randint(1, 2)}, 1)" if self.rank == 2 else f"{new} = {value} / 1",
            f"{new} = {value}.relu_()",
            f"{other}.add_({value})",
            f"{other}[:, 0].mul_(2)",
            f"{other}[:, -{self.channels}:].copy_({value}[:, :{self.channels}].cos())",
            f"{other}.index_fill_(2, torch.arange(2, device=x.device), 0.5)",
            f"{new} = torch.cat([{', '.join(f'v{self._any(self.shapes[number])}' for _ in range(3))}], 1)",
            f"{new} = {value}[:, -{self.channels}:].clone()",
            f"{new} = {value}.detach()",
            f"{new} = {value}.to(x.dtype)",
            f"{new} = {value} + {other}",
            f"{new} = F.interpolate({value}[..., ::2], scale_factor={(1,) * (self.rank - 1) + (2,)})",
            f"{new} = m.layers[{layer}]({value})",
            f"with torch.no_grad(): {new} = m.layers[{layer}]({value})",
            "torch._dynamo.graph_break()",
        ]
        if self.backward:
            statements.append(f"v{r.randrange(len(self.shapes))}.register_hook(lambda g: g * -2)")
        return [lambda: [r.choice(statements)]] * 5


def _define(source):
    scope = {"torch": torch, "F": F}
    exec(source, scope)
    return scope["forward"]
