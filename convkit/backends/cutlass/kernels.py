"""The candidate kernels. None holds anything of a shape."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    """An implicit GEMM of pixels × filters for each block, and for each warp."""

    dtype: str
    pixels: int
    filters: int
    step_bytes: int
    warp_pixels: int
    warp_filters: int
    stages: int
    analytic: bool = False  # slower, but the default iterator takes at most 32 taps along an axis

    @property
    def depth(self) -> int:
        return self.step_bytes // (4 if self.dtype == "float32" else 2)

    @property
    def summary(self) -> str:
        return f"{self.pixels}×{self.filters}×{self.depth}" + (" analytic" if self.analytic else "")


def candidates(dtype: str) -> list[Kernel]:
    """The kernels to try.

    The first suits most shapes, and the last takes all. Each fits the 99 KB of shared memory of any Ampere GPU.
    """
    return [
        Kernel(dtype, 128, 128, 64, 64, 64, 4),
        Kernel(dtype, 256, 128, 64, 64, 64, 3),
        Kernel(dtype, 256, 64, 64, 64, 64, 4),
        Kernel(dtype, 128, 64, 128, 64, 32, 3),
        Kernel(dtype, 64, 64, 128, 32, 32, 5),
        Kernel(dtype, 128, 64, 64, 64, 32, 4, analytic=True),
    ]
