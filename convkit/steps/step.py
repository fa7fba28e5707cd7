"""What all steps have in common, and a chain of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

from torch import Tensor


@dataclass(frozen=True)
class Step:
    """An elementwise function of a convolution's input or result, which may read further operands.

    There are two kinds of operand. A tensor has the shape and type of the values. A vector has one fp32 number for each
    channel, or in a step that goes `by_sample`, for each channel of each sample. A step's vectors are passed together,
    as the first rows of a table of shape [vectors, samples or 1, channels].

    `kernel(x, tensors, vectors, S)` computes the same function as `reference`, in Triton and on fp32 tiles. `S` is the
    step, and the calling kernel has loaded the operands. It creates no tensor of its own, so Gluon kernels can call it
    too.
    """

    tensors: ClassVar[int] = 0
    vectors: ClassVar[int] = 0
    has_narrow_vector: ClassVar[bool] = False  # whether its only vector has the values' type instead of fp32
    spans_pixels: ClassVar[bool] = False  # whether it reads the sample's other pixels, and so needs a pass of its own
    spans_channels: ClassVar[bool] = False  # whether it reads the pixel's other channels
    kernel: ClassVar[Any]

    @property
    def cost(self) -> int:
        """About how many instructions the kernel code takes for each value."""
        raise NotImplementedError

    @property
    def by_sample(self) -> bool:
        """Whether each sample has vectors or statistics of its own."""
        return False

    @property
    def parameters(self) -> int:
        """How many operands of shape [channels] it takes. At most one step of a chain takes any."""
        return 0

    @property
    def has_narrow_parameters(self) -> bool:
        """Whether its parameters have the values' type instead of fp32."""
        return False

    def reference(self, x: Tensor, *operands: Tensor) -> Any:
        """Computes the step with torch's operators. Tensor operands come first, and vectors broadcast against `x`."""
        raise NotImplementedError


@dataclass(frozen=True)
class ChannelwiseStep(Step):
    """A step with numbers for each channel. The whole batch shares them, unless `per_sample` is set."""

    per_sample: bool = False

    @property
    def by_sample(self) -> bool:
        return self.per_sample


@dataclass(frozen=True)
class Statistics(ChannelwiseStep):
    """A step that changes no value, but takes two means for each channel and computes a table from them.

    Its `kernel` returns the two terms to average. If it is `centred`, they are a value and its square, and the second
    mean is taken about the first. Kernels then add up differences, so that a large mean costs no accuracy.

    `finish_kernel(means, count, given, inside, S)` returns the table's vectors for the channels that are `inside` one
    group. `given` holds the step's own vectors and then its parameters.

    A step that `rebuilds` also writes a tensor, which `rebuilt_kernel(tensors, vectors, S)` computes from its operands.
    """

    group: int = 1  # neighbouring channels that are finished together
    centred: ClassVar[bool] = False
    rebuilds = False
    vector_pitch = 0  # the stride between samples, if its only vector is a slice of a wider tensor
    table: ClassVar[int]  # how many vectors it produces
    finish_kernel: ClassVar[Any]

    def axes(self, x: Tensor) -> list[int]:
        """Returns the axes that the means are taken over."""
        pixels = list(range(2, x.dim()))
        return pixels if self.per_sample else [0, *pixels]


@dataclass(frozen=True)
class Chain:
    """Steps that run one after the other in fp32, and then perhaps statistics of the result as it is stored.

    A chain's operands are the tensors of all its steps, in order, then their tables, and then any parameters.
    """

    steps: tuple[Step, ...] = ()
    statistics: Statistics | None = None

    def __iter__(self) -> Iterator[Step]:
        yield from self.steps
        if self.statistics:
            yield self.statistics

    @property
    def changes_values(self) -> bool:
        return bool(self.steps)

    @property
    def has_statistics(self) -> bool:
        return self.statistics is not None

    @property
    def rebuilds(self) -> bool:
        return self.statistics is not None and self.statistics.rebuilds

    @property
    def by_sample(self) -> bool:
        return any(step.by_sample for step in self)

    @property
    def spans_pixels(self) -> bool:
        return any(step.spans_pixels for step in self.steps)

    @property
    def spans_channels(self) -> bool:
        return any(step.spans_channels for step in self.steps)

    @property
    def pixel_norm(self) -> int:
        """The index of the step that spans channels."""
        return [step.spans_channels for step in self.steps].index(True)

    @property
    def cost(self) -> int:
        return sum(step.cost for step in self)

    @property
    def tensors(self) -> int:
        return sum(step.tensors for step in self)

    @property
    def vectors(self) -> int:
        return sum(step.vectors for step in self)

    @property
    def tables(self) -> int:
        return sum(step.vectors > 0 for step in self)

    @property
    def parameters(self) -> int:
        return sum(step.parameters for step in self)

    @property
    def operands(self) -> int:
        return self.tensors + self.tables + self.parameters

    @property
    def first_tensors(self) -> tuple[int, ...]:
        """Where the tensors of each step start. The last entry is for the statistics."""
        return (0, *accumulate(step.tensors for step in self.steps))

    @property
    def first_vectors(self) -> tuple[int, ...]:
        return (0, *accumulate(step.vectors for step in self.steps))

    def reference(self, x: Tensor, operands: Sequence[Any]) -> tuple[Tensor, Any]:
        """The result, and the vectors of its statistics or None, in torch's operators.

        A table may also be a list of vectors, which Inductor need not put together.
        """
        pixels = (..., *[None] * (x.dim() - 2))
        tensors, tables = iter(operands[: self.tensors]), iter(operands[self.tensors :])
        parameters = operands[self.tensors + self.tables :]

        def own(step: Step) -> list[Tensor]:
            table = next(tables) if step.vectors else ()
            vectors = [table[n][pixels] for n in range(step.vectors)]
            return [*(next(tensors) for _ in range(step.tensors)), *vectors, *parameters[: step.parameters]]

        y = x
        for step in self.steps:
            y = step.reference(y, *own(step))
        y = y.to(x.dtype)
        return y, self.statistics.reference(y, *own(self.statistics)) if self.statistics else None


PLAIN = Chain()
