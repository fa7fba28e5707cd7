"""Stores fitted models, in one JSON file for each kind of hardware. The user's own file overrides a shipped one."""

import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .. import files

FORMAT = 1
SHIPPED = Path(__file__).with_name("data")

Model = TypeVar("Model")
Parse = Callable[[dict[str, Any]], Model]

_loaded: dict[Path, Any] = {}  # None for a file that is missing or was passed over


def users_folder() -> Path:
    return files.cache_folder() / "calibration"


def name_of(kind: str, hardware: str) -> str:
    """The name, without a suffix, of the model's file for this hardware. `kind` is "cpu" or "gpu"."""
    return re.sub(r"[^a-z0-9]+", "-", f"{kind} {hardware}".lower()).strip("-")


def find(kind: str, hardware: str, parse: Parse[Model], *, shipped_only: bool = False) -> Model | None:
    """Returns the model for this hardware, as `parse` builds it from its file, or None if there is none.

    Each file is read once. A file that is damaged, is for other hardware or makes `parse` raise is skipped with a
    warning.
    """
    for folder in [SHIPPED] if shipped_only else [users_folder(), SHIPPED]:
        if (model := _load(folder / f"{name_of(kind, hardware)}.json", parse)) is not None:
            return model
    return None


def shipped(kind: str, parse: Parse[Model]) -> list[Model]:
    """The models of this kind that come with the library."""
    models = [_load(path, parse) for path in sorted(SHIPPED.glob(f"{kind}-*.json"))]
    return [model for model in models if model is not None]


def save(folder: Path, name: str, content: dict[str, Any]) -> Path:
    """Writes a model under a name from `name_of`, with a line for each key."""
    entries = {"format": FORMAT, "name": name, **content}.items()
    lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'), allow_nan=False)}" for key, value in entries]
    path = folder / f"{name}.json"
    files.write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
    _loaded.pop(path, None)
    return path


def remove(path: Path) -> None:
    """Deletes a model that `save` wrote."""
    path.unlink()
    _loaded.pop(path, None)


def _load(path: Path, parse: Parse[Model]) -> Model | None:
    if path not in _loaded:
        try:
            _loaded[path] = _read(path, parse)
        except (FileNotFoundError, NotADirectoryError):
            _loaded[path] = None
        except (OSError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            _loaded[path] = None
            warnings.warn(f"convkit passes over a calibration file: {_cause(path, error)}", stacklevel=2)
    return _loaded[path]


def _read(path: Path, parse: Parse[Model]) -> Model:
    content = files.read(path, FORMAT)
    if (name := content.pop("name")) != path.stem:
        raise files.FormatError(f"{path} was fitted for other hardware, {name!r}")
    return parse(content)


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, files.NewerFormatError):
        return str(error)
    cause = str(error) if isinstance(error, files.FormatError) else f"{path} is unusable: {error!r}"
    return f"{cause}. Delete it, or run `convkit calibrate`"
