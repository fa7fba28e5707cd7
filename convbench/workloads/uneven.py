"""Padding that differs between the two ends of an axis, which torch's convolutions do not take."""

from typing import NamedTuple

from .problem import Shape


class Uneven(NamedTuple):
    """A case as it was written. A negative padding crops."""

    x: Shape
    padding: Shape
    padding_end: Shape

    def evened(self, stride: Shape, dilation: Shape, transposed: bool) -> tuple[Shape, Shape, Shape]:
        """The input, padding and output padding of the convolution that a torch model would run for it.

        Such a model pads the input of a plain convolution beforehand, and crops a transposed one's result afterwards.
        """
        axes = []
        ends = zip(self.x[2:], self.padding, self.padding_end, map(max, stride, dilation), strict=True)
        for size, before, after, limit in ends:
            common = max(0, min(before, after))
            if not transposed:
                axes.append((size + before + after - 2 * common, common, 0))
            elif before >= 0 and 0 <= before - after < limit:
                axes.append((size, before, before - after))
            else:
                axes.append((size, common, 0))
        sizes, padding, extra = zip(*axes, strict=True)
        return (*self.x[:2], *sizes), padding, extra
