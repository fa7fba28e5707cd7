"""Frozen dataclasses as text, which is how a spec travels through the compiler as an operator's argument.

The text reads like Python, as in `Chain([Relu()], None)`. It has no quotes, which generated C++ would have to escape.
"""

import ast
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, TypeVar

from ..backends.access import Access, Border
from ..steps import Chain, Step, activations, affine, normalization, pixel_norm, prelu, residual, snake  # noqa: F401

Kind = TypeVar("Kind", bound=type)

_KINDS: dict[str, type] = {kind.__name__: kind for kind in (Chain, Access, Border)}


def as_text(kind: Kind) -> Kind:
    """Registers a dataclass or an enum of integers with `parse`. Steps need no registering."""
    _KINDS[kind.__name__] = kind
    return kind


def write(value: Any) -> str:
    if is_dataclass(value):
        return f"{type(value).__name__}({', '.join(write(getattr(value, field.name)) for field in fields(value))})"
    if isinstance(value, Enum):
        return f"{type(value).__name__}({value.value})"
    if isinstance(value, tuple):
        return f"[{', '.join(map(write, value))}]"
    return repr(value)


@cache
def parse(text: str) -> Any:
    return _build(ast.parse(text, mode="eval").body, _KINDS | _subclasses(Step))


def _build(node: Any, kinds: dict[str, type]) -> Any:
    if isinstance(node, ast.Call):
        return kinds[ast.unparse(node.func)](*(_build(argument, kinds) for argument in node.args))
    if isinstance(node, ast.List):
        return tuple(_build(item, kinds) for item in node.elts)
    source = ast.unparse(node)
    return float(source) if source in ("inf", "-inf", "nan") else ast.literal_eval(node)


def _subclasses(base: type) -> dict[str, type]:
    found = {base.__name__: base}
    for more in map(_subclasses, base.__subclasses__()):
        found |= more
    return found
