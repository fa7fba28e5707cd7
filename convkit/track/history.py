"""asv's stored results, read as series over the first-parent history."""

from collections.abc import Iterable

NOTES_KEY = "convkit"
NOTES_FORMAT = 1


def series_name(benchmark: str, params: Iterable[str]) -> str:
    """From "conv.Cpu.time_conv" and asv's quoted parameters to "cpu/case/backend"."""
    return "/".join([benchmark.split(".")[-2].lower(), *(param[1:-1] for param in params)])
