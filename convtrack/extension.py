"""`Extension`, by which a project tells the tracker more than asv.conf.json can. The defaults suit any project."""

import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .errors import TrackError
from .series import Metric, Series, asv_name, plain_series


class Gpu(NamedTuple):
    name: str
    id: str  # as CUDA_VISIBLE_DEVICES takes it


class Page(NamedTuple):
    """A further page of the site, named after its script."""

    script: Path
    data: Callable[[Mapping[str, Any], Mapping[Any, Any]], dict[str, Any]]  # from a machine's fields and its tracks


class Extension:
    package = ""  # the one folder that is measured. A command of the same name stands in for `convtrack`
    tools: tuple[str, ...] = ()  # folders of that package which no benchmark runs
    gpu_paths: tuple[str, ...] = ()  # folders of that package which only a GPU runs
    preload = ""  # a module that measuring processes import once. Its `software()` gives versions to record
    page: Page | None = None

    def series_named(self, name: str) -> Series:
        """The series that a stored file names."""
        return plain_series(name)

    def series_of(self, benchmark: str, params: Sequence[str]) -> tuple[Series, Metric]:
        """The series that one of asv's benchmarks belongs to with these parameters, and which of its numbers it is."""
        series = plain_series(asv_name(benchmark, params))
        return series, next(iter(series.metrics))

    def describe_charts(self, root: Path) -> dict[str, dict[str, Any]]:
        """Returns for each chart the `title` and the `words` to show with it, and whatever else `page` needs."""
        return {}

    def threads(self) -> int:
        """The cores that one measurement needs."""
        return 1

    def gpus(self) -> list[Gpu] | None:
        """Returns the GPUs that benchmarks can use, or None if the benchmarks find that out themselves."""
        return None

    def requirements(self, own: Mapping[str, str]) -> dict[str, str]:
        """Returns the host's versions that go into a hostenv's name, so that an upgrade overwrites no results.

        `own` holds the packages that the hostenv installs itself.
        """
        return {}

    def settings(self, environ: Mapping[str, str]) -> dict[str, str | None]:
        """The environment variables that decide what is measured, with None for one that must not be set."""
        return {}


_PLAIN = Extension()


def setting(conf: Any, name: str, default: Any) -> Any:
    """One of the values under "convtrack" in asv.conf.json."""
    if not isinstance(settings := getattr(conf, "convtrack", {}), dict):
        raise TrackError(f'"convtrack" in asv.conf.json must be an object, not {settings!r}')
    return settings.get(name, default)


def for_config(conf: Any) -> Extension:
    """Loads the extension that the config names as MODULE:OBJECT.

    Like an asv plugin, it may be in the current folder.
    """
    if not (name := setting(conf, "extension", "")):
        return _PLAIN
    sys.path.insert(0, str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise TrackError(f"the extension {name}, which asv.conf.json names, cannot be loaded: {error}") from None
    finally:
        del sys.path[0]
    if not isinstance(found, Extension):
        raise TrackError(f"{name}, which asv.conf.json names, is no instance of convtrack.extension.Extension")
    return found


def folders(extension: Extension) -> list[Path]:
    """Returns the folders of the tracker and the extension. Benchmarks use these, whichever commit they measure."""
    names = {module.partition(".")[0] for module in (__name__, type(extension).__module__)}
    files = (Path(str(sys.modules[name].__file__)).resolve() for name in sorted(names))
    return [file.parent if file.name == "__init__.py" else file for file in files]
