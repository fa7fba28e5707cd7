"""The backend's own `options=`. Each switches off one kind of rewrite, as in `{"convkit.upsampling": False}`."""

from typing import Any

_PREFIX = "convkit."
KINDS = (
    "kernels",
    "padding",
    "upsampling",
    "batch_norm",
    "residual",
    "activation",
    "scaling",
    "norms",
    "prologue",
    "merging",
    "recomputation",
    "concatenation",
    "resampling",
    "casts",
    "counters",
    "views",
)


def split(options: dict[str, Any] | None) -> tuple[frozenset[str], dict[str, Any]]:
    """Splits `options` into the kinds of rewrite that are switched off, and the options for Inductor."""
    ours = {key: on for key, on in (options or {}).items() if key.startswith(_PREFIX)}
    for key, on in ours.items():
        if key.removeprefix(_PREFIX) not in KINDS:
            raise ValueError(f"unknown option {key!r}: choose from {', '.join(_PREFIX + kind for kind in KINDS)}")
        if not isinstance(on, bool):
            raise ValueError(f"the option {key!r} takes True or False, not {on!r}")
    off = frozenset(key.removeprefix(_PREFIX) for key, on in ours.items() if not on)
    return off, {key: given for key, given in (options or {}).items() if key not in ours}
