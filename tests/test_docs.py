"""The manual's links lead somewhere, and its examples run."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.sandbox import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("benchmarks/*/*.md")]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_has_its_page_and_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(CHECKOUT)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)


def test_the_detectors_example():
    source = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/tracking/methods.md").read_text(), re.S)[1]
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(source, {}, "methods.md", None, 0))
    assert outcome.attempted and not outcome.failed


def test_the_example_benchmark_is_checked(box):
    source = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/tracking/benchmarks.md").read_text(), re.S)[1]
    (box.root / "benchmarks" / "stem.py").write_text(source)
    verdicts = box.json("check", "--bench", "Stem", "--threshold", "100%")["verdicts"]
    assert {v["series"] for v in verdicts if v["pairs"]} == {f"stem.Stem.time_forward({size})" for size in (128, 224)}


def follow(page, folder, statuses, skip=0, **environment):
    """What each shell block of a tutorial prints. Each must end with its status."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = os.environ | {"PATH": path, "CONVTRACK_CONFIRM_SECONDS": "25"} | environment
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.S)[skip:]
    for block, status in zip(blocks, statuses, strict=True):
        done = subprocess.run(["bash", "-ec", block], cwd=folder, env=environ, stdout=subprocess.PIPE, text=True)
        assert done.returncode == status, block + done.stdout
        yield done.stdout


@pytest.mark.slow
def test_the_tutorial(box):
    box.commit("Before the tutorial")
    _, run, compare, bisect, check, fixed = follow("development/tutorial.md", box.root, [0, 0, 0, 1, 0, 0])
    assert re.search(r"open alert.*\n.*, confirmed: .*/thnn", run), run
    assert re.search(r"^\| \+ .*thnn.* slower \(", compare, re.M), compare
    assert ": Add up in fp64" in bisect and "thnn.py: _one_group" in bisect
    assert re.search(r"faster +cpu/.*/thnn", check), check
    assert fixed and not re.search(r"confirmed: .*/thnn", fixed), fixed


@pytest.mark.slow
def test_the_adoption_tutorial(tmp_path):
    """From its second step. asv makes real virtualenvs, so pip must reach a package index."""
    who = {f"GIT_{role}_{key}": "a@example.invalid" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    _, first, check, history, _ = follow(
        "tracking/tutorial.md", tmp_path, [0, 0, 1, 1, 0], 1, CONVTRACK_CONFIRM_SECONDS="90", **who
    )
    assert "No open alerts." in first and "Creating virtualenv-" not in first, first
    assert re.search(r"^slower +text.Text.time_longest", check, re.M), check
    assert re.search(r"confirmed: .*time_longest", history) and "Changed: words.py: longest" in history, history
    assert "text.Text.time_longest" in (tmp_path / "html/index.html").read_text()
