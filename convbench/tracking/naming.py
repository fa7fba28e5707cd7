"""convkit's names for its series, such as cpu/CASE/mkldnn, and which of asv's benchmarks make up each."""

import ast
from collections.abc import Sequence
from functools import cache

from convtrack.series import TIME, Metric, Series, Signal, asv_name

from ..workloads import catalog

RATIO_LABEL = "Time ÷ that of "
RATIO = Metric("ratio", Signal.RATIO, "×", RATIO_LABEL, 0.02)
CALL_TIME = Metric(TIME.name, Signal.CONTEXT, "seconds", "Time for one call")
_PEAK_MEMORY = Metric("peak memory", Signal.EXACT, "bytes", "Peak GPU memory", 0.02)
_MODEL_MEMORY = Metric("peak memory", Signal.AMOUNT, "bytes", "Peak memory in tensors", 0.02)  # tuning can move it
_MEMORY_RATIO = Metric("memory ratio", Signal.CONTEXT, "×", "Peak memory ÷ that of torch.compile")
_RESOURCES = {
    "track_registers": Metric("registers", Signal.EXACT, "registers", "Registers for each thread", 0.1),
    "track_spills": Metric("spills", Signal.EXACT, "bytes", "Spilled bytes for each thread", 0.0),
    "track_shared_memory": Metric("shared memory", Signal.EXACT, "bytes", "Shared memory", 0.1),
}
_KERNELS = "kernels"
_CLASSES = {group: f"conv.{group.title().replace('-', '')}" for group in catalog.BACKENDS}
_GROUPS = {name: group for group, name in _CLASSES.items()} | {"kernels.Kernels": _KERNELS}


def series_of(benchmark: str, params: Sequence[str]) -> tuple[Series, Metric] | None:
    """The series and metric of one of asv's benchmarks, or None if it is not one of ours."""
    group = _GROUPS.get(benchmark.rpartition(".")[0])
    if not group or len(params) != (1 if group == _KERNELS else 2) or not all(p[:1] in "'\"" for p in params):
        return None
    words = map(ast.literal_eval, params)
    series, name = _kernel(*words) if group == _KERNELS else _timed(group, *words), asv_name(benchmark, params)
    return next(((series, metric) for metric, known in series.metrics.items() if known == name), None)


def series_named(name: str) -> Series | None:
    """The series of a name that comparisons store."""
    group, _, rest = name.partition("/")
    if group == _KERNELS:
        return _kernel(rest)
    return _timed(group, *rest.rsplit("/", 1)) if group in _CLASSES and "/" in rest else None


@cache
def _timed(group: str, case: str, backend: str) -> Series:
    gpu = catalog.on_gpu(group, case, backend)
    time = CALL_TIME._replace(label=f"Wall time for one call on the {'GPU' if gpu else 'CPU'}")
    if gpu and group != "overhead" and backend != catalog.IN_LOOP:
        time = time._replace(signal=Signal.DEVICE_TIME, label="Device time for one call")
    raw = backend in ("mkldnn", "thnn")  # the site puts only lines with one label on one axis
    reference = f"torch's raw {backend.upper()} operator" if raw else f"torch on the {'GPU' if gpu else 'CPU'}"
    if group == "compiled":
        reference = f"torch.compile on the {'GPU' if gpu else 'CPU'}"
        if backend == catalog.IN_LOOP:
            reference += ", in a Python loop"
    methods = {"track_ratio": RATIO._replace(label=RATIO_LABEL + reference), "time_conv": time}
    if group == "gpu":
        methods["track_peak_memory"] = _PEAK_MEMORY
    if group == "compiled":
        memory = _MODEL_MEMORY._replace(signal=Signal.CONTEXT) if backend == catalog.IN_LOOP else _MODEL_MEMORY
        methods |= {"track_peak_memory": memory, "track_memory_ratio": _MEMORY_RATIO}
    if backend == catalog.FUSED:  # no commit of ours can change it
        methods = {method: metric._replace(signal=Signal.CONTEXT) for method, metric in methods.items()}
    params = (repr(case), repr(backend))
    metrics = {metric: asv_name(f"{_CLASSES[group]}.{method}", params) for method, metric in methods.items()}
    return Series(f"{group}/{case}/{backend}", metrics, f"{group}/{case}", backend, case, gpu, group)


@cache
def _kernel(family: str) -> Series:
    metrics = {metric: asv_name(f"kernels.Kernels.{method}", [repr(family)]) for method, metric in _RESOURCES.items()}
    return Series(f"{_KERNELS}/{family}", metrics, line="sm_90")
