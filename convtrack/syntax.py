"""Python source as what it does: its syntax, less comments and docstrings."""

import ast
import hashlib
import warnings
from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
TOP_LEVEL = "top level"
_digests: dict[bytes, str] = {}  # by the hash of the source, since most files stay the same from commit to commit


def _parsed(source: bytes) -> ast.Module | None:
    """None for source that this Python cannot read, which the project's own may."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    return tree


def digest(source: bytes) -> str:
    if (key := hashlib.sha256(source).digest()) not in _digests:
        tree = _parsed(source)
        _digests[key] = (hashlib.sha256(ast.dump(tree).encode()).digest() if tree else key).hex()[:16]
    return _digests[key]


def changed_definitions(old: bytes, new: bytes) -> list[str]:
    """The functions, methods and classes that differ between two versions of a module, and `TOP_LEVEL` for the rest."""
    if digest(old) == digest(new):
        return []
    if not ((before := _parsed(old)) and (after := _parsed(new))):
        return [TOP_LEVEL]
    parts: list[dict[str, list[str]]] = [{}, {}]
    for tree, found in zip((before, after), parts, strict=True):
        for name, text in _parts(tree.body, ""):
            found.setdefault(name, []).append(text)
    return [name for name in parts[1] | parts[0] if parts[0].get(name) != parts[1].get(name)] or [TOP_LEVEL]


def _parts(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, str]]:
    for node in body:
        name = f"{owner}.{node.name}".lstrip(".") if isinstance(node, _DEFINITIONS) else owner or TOP_LEVEL
        if isinstance(node, ast.ClassDef):
            yield from _parts(node.body, name)
            node.body = []
        yield name, ast.dump(node)
