"""What the compiler makes of each kernel family for sm_90. Needs no GPU, and is the same on every run."""

import convkit
from convbench.timing import kernels
from convbench.timing.benchmark import once_per_case, unit


class Kernels:
    param_names = ("family",)
    params = (
        (
            "dense",
            "dense-contiguous",
            "pack",
            "split-k",
            "pointwise",
            "few-channels",
            "patch-embedding",
            "small-groups",
            "depthwise",
            "wide-depthwise",
            "long-depthwise",
            "transposed",
            "overlap-add",
            "weight-gradient",
            "strided",
            "few-filters",
            "grouped-gradient",
            "rolling-depthwise",
            "strip-depthwise",
            "depthwise-gradient",
            "rolling-gradient",
            "few-channel-gradient",
        ),
    )
    version = "1"
    timeout = 300
    shared_process = True  # importing Triton takes seconds
    uses = "core"
    stamp = "sm_90"

    @once_per_case
    def setup(self, family: str) -> None:
        self.usage = kernels.resources(convkit, family)

    @unit("registers")
    def track_registers(self, family: str) -> int:
        return self.usage["registers"]

    @unit("bytes")
    def track_spills(self, family: str) -> int:
        return self.usage["spill_bytes"]

    @unit("bytes")
    def track_shared_memory(self, family: str) -> int:
        return self.usage["shared_bytes"]
