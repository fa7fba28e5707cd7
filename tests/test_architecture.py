"""The page on the architecture matches the tree."""

import re

from tests.fixtures.sandbox import CHECKOUT

PAGE = CHECKOUT / "docs/development/architecture.md"
PATH = re.compile(r"`([\w./]+(?:/|\.py|\.toml))`")


def named_paths():
    """Each path on the page. One that is not under the folder in its section's heading starts at the root."""
    folder = CHECKOUT
    for line in PAGE.read_text().splitlines():
        names = PATH.findall(line)
        if line.startswith("#"):
            folder = CHECKOUT / names[0] if names else CHECKOUT
        for name in names:
            yield folder / name if (folder / name).exists() else CHECKOUT / name


def test_every_path_exists():
    assert [path for path in named_paths() if not path.exists()] == []


def test_every_subpackage_is_named():
    files = [path for name in ("convkit", "convtrack", "convbench") for path in CHECKOUT.glob(f"{name}/**/__init__.py")]
    assert files
    assert {path.parent for path in files} - set(named_paths()) == set()
