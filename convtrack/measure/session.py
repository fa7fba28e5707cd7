"""Measure one library in this process, one series at a time. The worker calls these methods on request."""

import os
from statistics import median
from types import ModuleType
from typing import Any

import torch

from ..conv import memory, subjects, timers
from ..conv.errors import NoDeviceError, UnavailableError
from ..conv.series import TUNED, Series
from .disturbance import Watch

_WANTED_SAMPLES = 10  # with fewer, `asv compare` calls even large changes insignificant
_LEAST_SAMPLES = 4  # for calls so slow that ten would take over _SAMPLE_SECONDS
_SAMPLE_SECONDS = 0.4
_MOST_TURNS = 20  # of wall time; device time is so steady that _WANTED_SAMPLES will do
_TURN_SECONDS = 0.12


class Session:
    """Without a library, it measures torch itself."""

    def __init__(self, library: ModuleType | None) -> None:
        self.library = library

    def keep_freed_memory(self) -> None:
        """For `measure`, whose two sides share this heap. Between two processes it adds noise instead."""
        timers.keep_freed_memory()

    def open(self, series: dict[str, Any], check: bool = True) -> None:
        """Prepare a series and warm it up. With `check`, a wrong answer raises."""
        self.series = s = Series.from_json(series)
        self._sampler: timers.Sampler | None = None
        if s.device == "cuda" and not torch.cuda.is_available():
            raise NoDeviceError("there is no GPU")
        if s.device == "cuda":
            if torch.cuda.memory_reserved() > 2**31:  # finished graphs keep their pools until this
                torch.cuda.empty_cache()
            torch.backends.cudnn.benchmark = s.backend == TUNED
        os.environ["CONVKIT_TUNING"] = "off"  # the untuned series must not find stored tuning
        memory.require_room(s.problem, s.device, s.group == "backward", unfolds=s.backend == "thnn")

        self.ours, self._torchs, self.inputs, verify = subjects.of_series(self.library, s)
        y, self._warm = self._first_call()
        if check:
            verify(y)
        del y
        self._rotated = timers.rotation(self.inputs) if s.in_device_time else []
        self._sampler = self._sampler_of(self.ours)

    def _first_call(self) -> tuple[Any, float]:
        backend = subjects.backend_of(self.series)
        try:
            return timers.first_call(self.ours, self.inputs)
        except Exception as error:
            if self.library and isinstance(error, self.library.UnsupportedError):
                raise UnavailableError(str(error)) from None
            if isinstance(error, ValueError) and f"unknown backend {backend!r}" in str(error):
                raise UnavailableError(f"this commit has no {backend} backend") from None
            raise

    def _sampler_of(self, convolution: Any) -> timers.Sampler:
        if self._rotated:
            return timers.GraphSampler(convolution, self._rotated)
        return timers.calibrated_wall_sampler(convolution, self.inputs, self._warm)

    def sample(self) -> float:
        """One sample, for a client that takes turns between two sessions."""
        assert self._sampler, "no series is open"
        return median(self._sampler() for _ in range(3)) if self._rotated else self._sampler()

    def measure(self) -> dict[str, Any]:
        """Seconds a call, their ratios to torch's raw operator taken in turns, and the peak GPU memory."""
        assert self._sampler, "no series is open"
        samplers = [self._sampler, self._sampler_of(self._torchs)]
        watch = Watch(self.series.in_device_time)
        ours, torchs = timers.in_turns(samplers, _WANTED_SAMPLES if self._rotated else _MOST_TURNS, _TURN_SECONDS)
        ratios = [a / b for a, b in zip(ours, torchs, strict=True)]
        while len(ours) < _WANTED_SAMPLES and (len(ours) < _LEAST_SAMPLES or sum(ours) < _SAMPLE_SECONDS):
            ours.append(self._sampler())
        disturbed = watch.verdict()
        peak = timers.peak_gpu_bytes(self.ours, self.inputs) if self._rotated else None
        return {"seconds": ours, "ratios": ratios, "peak_bytes": peak, "disturbed": disturbed}
