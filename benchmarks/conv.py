"""The time of a convolution."""

from ._base import _Timed, params_of, unit


class Cpu(_Timed):
    """MKLDNN against THNN, in wall time."""

    group = "cpu"
    params = params_of(group)


class Gpu(_Timed):
    """Triton against cuDNN, in device time."""

    group = "gpu"
    params = params_of(group)

    @unit("bytes")
    def track_peak_memory(self, case: str, backend: str) -> int:
        return int(self.measured["peak_bytes"])


class Overhead(_Timed):
    """A call so small that its wall time is the host's."""

    group = "overhead"
    params = params_of(group)
