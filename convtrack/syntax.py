"""Compares Python source by its syntax, ignoring comments and layout."""

import ast
import hashlib
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
TOP_LEVEL = "top level"
_VERSION_STAMP = re.compile(r"_*((full|short|git)_)?(version(_tuple|_json|_info)?|commit_id|revision)_*")
_COMPILER = re.compile(r"jit|vectorize|kernel|compile|script|cython|cfunc|overload", re.IGNORECASE)
_digests: dict[tuple[bytes, bool], str] = {}  # by the hash of the source, since most files stay as they are
_parsing = threading.RLock()  # two threads in `ast.parse` at once can raise SystemError


class Function(NamedTuple):
    """A function or method, with all that is nested in it."""

    name: str
    lines: range  # from its first decorator
    words: frozenset[str]  # the names and attributes that it uses
    compiled: bool  # whether a decorator may compile it, so that no profiler sees it run


class Outline(NamedTuple):
    functions: list[Function]
    words: frozenset[str]  # those that the module uses outside its functions

    def at(self, line: int) -> Function | None:
        return next((function for function in self.functions if line in function.lines), None)


class Difference(NamedTuple):
    """How two versions of a module differ."""

    functions: frozenset[str]
    outside: bool  # whether anything outside the functions differs that can change how the code runs
    names: frozenset[str]  # the constants and classes that differ, which other modules may use
    compiled: bool  # whether one of the changed functions may be compiled


def _parsed(source: bytes) -> ast.Module | None:
    """Parses the source, or returns None if this Python cannot. The project's own Python may be newer."""
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def digest(source: bytes, stamped: bool = False) -> str:
    """A hash of the syntax. Docstrings count, as they can be data. In a `stamped` file, the version does not."""
    with _parsing:
        if (key := (hashlib.sha256(source).digest(), stamped)) not in _digests:
            if tree := _parsed(source):
                tree.body = [node for node in tree.body if not (stamped and _is_version_stamp(node))]
            _digests[key] = hashlib.sha256(_dump(tree).encode() if tree else source).hexdigest()[:16]
    return _digests[key]


def _dump(node: ast.AST) -> str:
    """The syntax as text. `ast.dump` cannot take a sum of some hundred terms, as generated code has them."""
    try:
        return ast.dump(node)
    except RecursionError:
        return repr([[_flat(part), *(_flat(value) for _, value in ast.iter_fields(part))] for part in ast.walk(node)])


def _flat(value: object) -> object:
    """The value of a field, with only their kind in place of nodes."""
    if isinstance(value, list):
        return list(map(_flat, value))
    return type(value).__name__ if isinstance(value, ast.AST) else value


def _is_version_stamp(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Assign | ast.AnnAssign) or any(isinstance(part, ast.Call) for part in ast.walk(node)):
        return False
    return bool(names := _assigned(node)) and all(map(_VERSION_STAMP.fullmatch, names))


def _assigned(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _words(nodes: Iterable[ast.AST]) -> frozenset[str]:
    parts = (
        part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute | ast.alias)
    )
    return frozenset(getattr(part, key) for part in parts for key in ("id", "attr", "name") if hasattr(part, key))


def _parts(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Each statement of a module and of its classes, under the name of its function or class, or `TOP_LEVEL`."""
    for node in body:
        name = f"{owner}.{node.name}".lstrip(".") if isinstance(node, _DEFINITIONS) else owner or TOP_LEVEL
        if isinstance(node, ast.ClassDef):
            yield from _parts(node.body, name)
            node.body = []
        yield name, node


@lru_cache(4096)
def outline(source: bytes) -> Outline:
    functions, rest = [], []
    for name, node in _parts(tree.body if (tree := _parsed(source)) else []):
        if isinstance(node, _FUNCTIONS):
            lines = range(min(part.lineno for part in (node, *node.decorator_list)), (node.end_lineno or 0) + 1)
            compiled = any(map(_COMPILER.search, _words(node.decorator_list)))
            functions.append(Function(name, lines, _words([node]), compiled))
        else:
            rest.append(node)
    return Outline(functions, _words(rest) - {"__doc__"})


def _statements(source: bytes) -> dict[str, dict[str, ast.stmt]] | None:
    """Groups the statements by the name that `_parts` gives, each keyed by its dump. Docstrings are left out."""
    if not (tree := _parsed(source)):
        return None
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    found: dict[str, dict[str, ast.stmt]] = {}
    for name, statement in _parts(tree.body):
        found.setdefault(name, {})[_dump(statement)] = statement
    return found


def _changed(old: bytes, new: bytes) -> dict[str, list[ast.stmt]]:
    """Maps the name of each part that differs to the statements that only one version has."""
    if (before := _statements(old)) is None or (after := _statements(new)) is None:
        return {TOP_LEVEL: []} if old != new else {}
    sides = {name: (before.get(name, {}), after.get(name, {})) for name in after | before}
    return {
        name: [node for text, node in (was | now).items() if (text in was) != (text in now)]
        for name, (was, now) in sides.items()
        if list(was) != list(now)
    }


def changed_definitions(old: bytes, new: bytes) -> list[str]:
    """The functions, methods and classes that differ between two versions of a module, and `TOP_LEVEL` for the rest."""
    return list(_changed(old, new))


def difference(old: bytes, new: bytes) -> Difference:
    changed = _changed(old, new)
    before, after = ({function.name: function for function in outline(source).functions} for source in (old, new))
    functions = changed.keys() & (before | after)
    # A new `__getattr__` or `__eq__` can slow code that never calls it.
    special = {name for name in functions if name.endswith("__") and (name in before) != (name in after)}
    others = changed.keys() - functions
    names = {name for part in others for node in changed[part] for name in _assigned(node) if name[:2] != "__"}
    names |= {name.rpartition(".")[2] for name in others | {name.rpartition(".")[0] for name in special}}
    return Difference(
        frozenset(functions),
        bool(others or special),
        frozenset(names if changed else {"__doc__"}),
        any((before | after)[name].compiled for name in functions),
    )
