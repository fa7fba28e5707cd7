"""Stored files that cannot be read. They are renamed, never deleted, and named until somebody removes them."""

import contextlib
import json
from pathlib import Path
from typing import Any

from .. import files
from ..repository import Repository

ASV_FORMATS = {"machine.json": 1, "benchmarks.json": 2}
RESULT_FORMAT = 2


def set_aside(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # another process was first
        files.set_aside(path)


def warnings(repository: Repository) -> list[str]:
    found = [*repository.root.glob("*.damaged"), *repository.results.rglob("*.damaged")]
    names = sorted(str(path.relative_to(repository.root)) for path in found)
    return [f"{name.rsplit('.', 2)[0]} was damaged, and is set aside as {name}" for name in names]


def read_asv_file(path: Path) -> dict[str, Any]:
    """Raises NewerFormatError, or another ValueError if it is damaged."""
    content = json.loads(path.read_bytes())
    known = ASV_FORMATS.get(path.name, RESULT_FORMAT)
    if not isinstance(content, dict) or type(content.get("version")) is not int:
        raise ValueError("it has no version")
    if content["version"] > known:
        raise files.NewerFormatError(f"{path} has format {content['version']}, and this asv reads up to {known}")
    return content


def mend(results: Path) -> None:
    """Replace the two kinds of file without which asv would stop, or pass over a machine's results."""
    if not _is_whole(listing := results / "benchmarks.json"):
        files.write_text(listing, json.dumps({"version": ASV_FORMATS[listing.name]}))  # the next run fills it
    for folder in {path.parent for path in results.glob("*/*.json")}:
        if not _is_whole(path := folder / "machine.json"):
            described = _hardware(folder) | {"machine": folder.name, "version": ASV_FORMATS[path.name]}
            files.write_text(path, json.dumps(described, indent=4, sort_keys=True))


def _is_whole(path: Path) -> bool:
    try:
        content = read_asv_file(path)
    except FileNotFoundError:
        return False
    except files.NewerFormatError:
        raise
    except ValueError:
        content = {"": None}
    if path.name == "machine.json":
        whole = isinstance(content.get("machine"), str)
    else:
        whole = all(isinstance(v, dict) and "params" in v for name, v in content.items() if name != "version")
    if not whole:
        set_aside(path)
    return whole


def _hardware(folder: Path) -> dict[str, Any]:
    """Every result repeats its machine's fields."""
    for path in folder.glob("*.json"):
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            result = read_asv_file(path)
            return {
                key: value for key, value in result["params"].items() if key not in ("python", *result["requirements"])
            }
    return {}
