"""The time of a convolution."""

from ._base import _Timed, params_of, unit


class Cpu(_Timed):
    """MKLDNN against THNN, in wall time."""

    group = "cpu"
    params = params_of(group)


class Gpu(_Timed):
    """Triton, cuDNN and CUTLASS, in device time."""

    group = "gpu"
    params = params_of(group)

    @unit("bytes")
    def track_peak_memory(self, case: str, backend: str) -> int:
        return int(self.measured["peak_bytes"])


class Operators(_Timed):
    """Plain, transposed and pointwise layers of every rank: `auto` on the CPU, Triton and cuDNN on the GPU."""

    group = "operators"
    params = params_of(group)


class Backward(_Timed):
    """The same layers, forward and then backward."""

    group = "backward"
    params = params_of(group)


class Models(_Timed):
    """Inference of a whole model after `convert`, against the model as it was."""

    group = "models"
    params = params_of(group)


class Overhead(_Timed):
    """A call so small that its wall time is the host's."""

    group = "overhead"
    params = params_of(group)
