"""The least time that a problem can take on a GPU."""

from .problem import Problem

LAUNCH_SECONDS = 2e-6
# What a large half-precision matrix product and a large copy reach: FLOP/s and bytes/s. TF32 has half the rate.
_PEAKS = {"H100 80GB HBM3": (800e12, 3.0e12), "H200": (790e12, 4.3e12)}


def peaks(gpu_name: str) -> tuple[float, float] | None:
    return next((rates for name, rates in _PEAKS.items() if name in gpu_name), None)


def floor_seconds(problem: Problem, gpu_name: str) -> float | None:
    """Returns the longest of the times for arithmetic, memory traffic and a launch, or None for an unknown GPU."""
    if not (rates := peaks(gpu_name)):
        return None
    flops, bandwidth = rates
    arithmetic = problem.flops / flops * (2 if problem.dtype == "float32" else 1)
    return max(arithmetic, problem.bytes / bandwidth, LAUNCH_SECONDS)
