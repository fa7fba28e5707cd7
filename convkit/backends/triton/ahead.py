"""Compile kernels in parallel before their first call. Triton's compiler releases the GIL."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..call import Call, UnsupportedError
from .config import PLAIN, Epilogue

_open: list[tuple[ThreadPoolExecutor, set[Any]]] = []  # of any thread: autograd has threads of its own


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """What is requested inside is compiled when this ends. A kernel that fails here fails again where it is needed."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        started: set[Any] = set()
        _open.append((pool, started))
        try:
            yield
        finally:
            _open.remove((pool, started))


def request(call: Call, epilogue: Epilogue = PLAIN, only_if_faster: bool = False) -> None:
    """Starts on the kernels of the call's untuned plan."""
    if not _open or call.device.type != "cuda":
        return
    from .runtime.compiler import compile_variant, variant
    from .runtime.runner import gpu_of
    from .select import is_expected_to_win, untuned_plan

    (pool, started), gpu = _open[-1], gpu_of(call.device)
    with contextlib.suppress(UnsupportedError):
        if not only_if_faster or is_expected_to_win(call):
            for new in {variant(launch, gpu) for launch in untuned_plan(call, gpu, epilogue).launches} - started:
                started.add(new)
                pool.submit(compile_variant, new)
