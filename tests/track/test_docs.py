"""The manual's links lead somewhere, and its benchmark runs."""

import re

from evaluation.sandbox import CHECKOUT

PAGES = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("benchmarks/*/*.md")]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_has_its_page_and_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_example_benchmark_is_checked(box):
    source = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/benchmarks.md").read_text(), re.S)[1]
    (box.root / "benchmarks" / "stem.py").write_text(source)
    verdicts = box.json("check", "--bench", "Stem", "--seconds", "0")["verdicts"]
    assert {v["series"] for v in verdicts if v["pairs"]} == {f"stem.Stem.time_forward({size})" for size in (128, 224)}
