"""`convkit.explain`, which reports what became of each convolution of a model."""

from collections import Counter
from typing import Any, NamedTuple

from torch import jit, nn
from torch.nn.modules.lazy import LazyModuleMixin

from . import compiled_layers
from . import nn as ours
from .conversion import why_left_alone
from .frozen.folding import NO_NORM
from .frozen.layer import LayerState
from .frozen.pack import why_unpackable
from .reversion import is_converted, modules_of

_STATUSES = ("compiled", "folded", "frozen", "converted", "left alone")
_NOT_REACHED = "no eager call has reached convkit yet"
_NO_GRAPH = "no graph was compiled with it: it ran eagerly or not at all, or reuses the graph of a like block"


class Layer(NamedTuple):
    """What became of one convolution module."""

    name: str  # as in `named_modules`
    type: str
    status: str  # "compiled", "folded", "frozen", "converted" or "left alone"
    norm: str | None = None  # the name of the batch norm that is folded in
    backend: str | None = None  # of its compiled graph or its last eager call; "torch" where that was left to torch
    reason: str | None = None  # why the layer was not optimized further
    fused: tuple[str, ...] = ()  # what the compiler backend fused into the layer
    choice: str | None = None  # why "auto" chose that backend, for an eager call on a CPU


class Explanation(list[Layer]):
    """A model's convolutions in the order of `named_modules`. As a string it is a table."""

    def __repr__(self) -> str:
        counts = Counter(layer.status for layer in self)
        parts = ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])
        total = "1 convolution module" if len(self) == 1 else f"{len(self)} convolution modules"
        return f"{total}: {parts}" if self else total

    def __str__(self) -> str:
        from tabulate import tabulate

        columns: dict[str, list[str | None]] = {
            "layer": [layer.name or "(the model)" for layer in self],
            "type": [layer.type for layer in self],
            "status": [layer.status for layer in self],
            "batch norm": [layer.norm for layer in self],
            "backend": [layer.backend for layer in self],
            "fused": [", ".join(layer.fused) for layer in self],
            "why not more": [layer.reason for layer in self],
            "why that backend": [layer.choice for layer in self],
        }
        shown = {title: [_printable(cell or "") for cell in cells] for title, cells in columns.items() if any(cells)}
        return f"{tabulate(shown, 'keys', disable_numparse=True)}\n\n{self!r}" if self else repr(self)


def explain(model: nn.Module, *, quiet: bool = False) -> Explanation:
    """Print and return what `convert` or the compiler backend did with each convolution module, and what stopped it.

    Batch norms are folded and backends are chosen when the model runs, so run the model first. With `quiet`, nothing is
    printed.
    """
    modules_of(model, "explain")
    names = {module: name for name, module in model.named_modules()}
    outcomes = {module: compiled_layers.find(module.parameters()) for module in names if _is_convolution(module)}
    explanation = Explanation(_explain(module, names, outcomes) for module in outcomes)
    if not quiet:
        print(explanation)
    return explanation


def _printable(text: str) -> str:
    """Escapes a name, which may hold anything, such as a newline or a terminal's escape sequence."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _is_convolution(module: nn.Module) -> bool:
    if isinstance(module, jit.ScriptModule):
        return getattr(module, "original_name", None) in ours.__all__
    return isinstance(module, nn.modules.conv._ConvNd) or any(
        cls.__name__ == "_ConvNd" and cls.__module__.startswith("torch.ao.") for cls in type(module).__mro__
    )


def _explain(module: Any, names: dict[nn.Module, str], outcomes: dict[Any, compiled_layers.Outcome | None]) -> Layer:
    name, kind = names[module], getattr(module, "original_name", type(module).__name__)
    if outcome := outcomes[module]:
        why = [outcome.fallback_reason, f"not fused: {', '.join(outcome.refused)}" if outcome.refused else None]
        return Layer(name, kind, "compiled", None, outcome.kernel, "; ".join(filter(None, why)) or None, outcome.fused)
    if not is_converted(module):
        untouched = _NO_GRAPH if any(outcomes.values()) else "convert was not called on it"
        return Layer(name, kind, "left alone", reason=why_left_alone(module) or untouched)
    state = vars(module).get("_convkit") or LayerState()
    layer = _explain_converted(module, name, kind, state, names)
    has_pack = layer.status != "converted" and not state.unpacked
    return layer if has_pack else layer._replace(choice=state.why)


def _explain_converted(module: Any, name: str, kind: str, state: LayerState, names: dict[nn.Module, str]) -> Layer:
    if not getattr(module, "frozen", False):
        return Layer(name, kind, "converted", None, state.backend, "frozen=False" if state.backend else _NOT_REACHED)
    if not isinstance(module, LazyModuleMixin) and (unpackable := why_unpackable(module)):
        return Layer(name, kind, "converted", None, state.backend, f"not packed: {unpackable}")
    if state.backend is None:
        return Layer(name, kind, "frozen", reason=_NOT_REACHED)

    folds = [fold for parent, fold in list(state.folds.items()) if parent() is not None]
    folded = next((fold for fold in folds if fold.proven and not (fold.refusal or fold.obstacle)), None)
    reasons = [f"not packed: {state.unpacked}"] if state.unpacked else []
    if folded and not state.bypassed:
        norm = names.get(folded.norm, type(folded.norm).__name__)
        return Layer(name, kind, "folded", norm, state.backend, "; ".join(reasons) or None)
    if not state.bypassed:
        reasons.append(f"not folded: {_why_not_folded(module, folds)}")
    return Layer(name, kind, "frozen", None, state.backend, "; ".join(reasons))


def _why_not_folded(module: Any, folds: list[Any]) -> str:
    if module._convkit_hint == NO_NORM:
        return "no batch norm follows it"
    if not folds:
        return "no module that holds a batch norm called it"
    return next(filter(None, (fold.refusal or fold.obstacle for fold in folds)), "its result was not used")
