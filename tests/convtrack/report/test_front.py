"""What the front page, the badge and the feed claim, in real Chromium."""

import calendar
import json
import time
from xml.etree import ElementTree

import feedparser
import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect

from convbench.tracking import naming
from convtrack.project import Project
from convtrack.store import comparisons
from convtrack.store.comparisons import Report
from convtrack.verdict import Culprit, Status, Verdict
from tests.fixtures.browsing import publish, visit
from tests.fixtures.generated import add_commits, add_results, add_series

A, B = "cpu/a/mkldnn", "cpu/b/mkldnn"


def verdict(series, status, ratio, **fields):
    return Verdict(naming.series_named(series), Status(status), ratio, ratio - 0.03, ratio + 0.03, 8, **fields)


def store(box, base, head, *verdicts):
    comparisons.store(Project.find(box.root), Report(base, head, "generated", 0.02, [], list(verdicts)))


def badge(page, box):
    """Publishes, opens the front page and reads the badge."""
    visit(page, folder := publish(box), "index.html")
    return ElementTree.parse(folder / "badge.svg").getroot().get("aria-label").removeprefix("benchmarks: ")


def test_green_needs_recent_results_and_no_untested_step(page, box):
    commits = add_commits(box, [f"Commit {number}" for number in range(24)])
    add_results(box, dict(enumerate(commits[:10])), ["a"])
    assert badge(page, box) == "not measured lately"
    expect(page.locator(".coverage")).to_contain_text(f"2 series, last measured at {commits[9][:8]}, 14 changes ago")

    add_results(box, dict(list(enumerate(commits))[10:]), ["a"], lambda case, number: 1.12, stamp="new-timer")
    assert badge(page, box) == "1 untested suspect"
    expect(page.locator("#suspects td")).to_contain_text([A, "% time", commits[10][:8], "its timer or its case"])

    store(box, commits[9], commits[23], verdict(A, "bounded", 1.0))
    assert badge(page, box) == "nothing is slower"


def test_a_rise_at_a_new_environment_and_a_failure_at_an_edit_are_suspects(page, box):
    commits = add_commits(box, [f"Commit {number}" for number in range(16)])
    add_results(box, dict(enumerate(commits[:8])), ["a", "b"], started=time.time() - 60)
    add_results(box, dict(list(enumerate(commits))[8:14]), ["a", "b"], lambda case, n: 1 + (case == "a"), torch="")
    levels = {"a": 2, "b": None}
    add_results(box, {15: commits[15]}, ["a", "b"], lambda case, n: levels[case], torch="", stamp="edited")
    assert badge(page, box) == "2 untested suspects"
    cells = [B, "fails", "its timer or its case changed", A, "time", commits[8][:8], "environment: hostenv"]
    expect(page.locator("#suspects td")).to_contain_text(cells)
    expect(page.locator("body")).to_contain_text("torch: 2.13.0 → any")
    page.get_by_role("link", name="1 series failed").click()
    expect(page.locator(".sparks li")).to_contain_text(["failed"])


def test_one_screen_says_what_is_slower_than_the_baseline_since_when_why_and_what_was_decided(page, box):
    commits = add_commits(box, [f"Commit {number}" for number in range(6)])
    add_results(box, {5: commits[5]}, ["a", "b"])
    box.repo.create_tag("v1.0", commits[0])
    why = (Culprit("layout.py: repack", 0.8, (0, 3)),)
    store(box, commits[2], commits[3], verdict(A, "slower", 1.2, functions=why))
    store(box, commits[0], commits[5], verdict(A, "slower", 1.21), verdict(B, "bounded", 1.01))
    store(box, commits[0], commits[5], verdict(B, "undecided", 1.0))  # cut short, so it tells less
    box.run("convkit", "triage", commits[3][:8], "accepted", "--note", "the price of NaNs").check_returncode()
    assert badge(page, box) == "1 accepted slowdown"
    section = page.locator("#baseline")
    expect(section).to_contain_text("1 series slower than the baseline, v1.0")
    expect(section.locator("li")).to_contain_text(["1 slower, 1 at most 4.0% slower", "Not compared with it: 2 series"])
    cells = [A, "+21.0% time", commits[3][:8], "layout.py: repack", "accepted: the price of NaNs"]
    expect(section.locator("td")).to_contain_text(cells)
    assert sum(section.bounding_box()[part] for part in ("y", "height")) < page.viewport_size["height"]
    page.set_viewport_size({"width": 800, "height": 700})
    assert section.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
    whole, share = (bar.bounding_box()["width"] for bar in page.locator(".culprits rect").all())
    assert share / whole == pytest.approx(0.8, abs=0.01)

    commits += add_commits(box, ["Noisy", "Drift"])
    store(box, commits[0], commits[6], verdict(B, "undecided", 1.3))
    assert badge(page, box) == "1 untested suspect"
    expect(section).to_contain_text(f"No bound yet: {B} (+27.0% to +33.0%)")
    store(box, commits[0], commits[7], verdict(A, "slower", 1.9))
    assert badge(page, box) == "1 slower than v1.0"
    expect(section).to_contain_text("no alert accounts for most of it")


def test_every_decision_is_shown_and_has_an_entry_in_the_feed(page, box):
    commits = add_commits(box, [f"Commit {number}" for number in range(3)])
    add_results(box, {0: commits[0]}, ["a", "b"], started=time.time() - 60)
    start = int(time.time())
    store(box, commits[1], commits[2], verdict(A, "slower", 1.5), verdict(B, "slower", 1.2))
    for decision in (["noise"], ["open"], ["accepted", "--bench", "cpu/a/"], ["accepted", "--bench", "cpu/b/"]):
        box.run("convkit", "triage", commits[2][:8], *decision).check_returncode()
    visit(page, folder := publish(box), "index.html")
    expect(page.locator("article .tag")).to_have_text("accepted")
    expect(page.locator("article .tag")).to_have_class("tag muted")
    part = "accepted for 1 of its 2 series"
    expect(page.locator("dt:text('Triage') + dd li")).to_contain_text(["noise on", "reopened on", part, part])
    entries = feedparser.parse((folder / "alerts.xml").read_bytes()).entries
    assert [entry.title.rpartition(" (")[2][:-1] for entry in entries[:3]] == [part, part, "reopened"]
    assert len({entry.id for entry in entries}) == 5
    assert start <= next(calendar.timegm(e.updated_parsed) for e in entries if e.title.endswith("(confirmed)"))


def test_an_alert_on_a_release_shows_the_time_and_blames_no_commit(page, box):
    """It slows our side and the reference alike, so the ratio shows nothing."""
    commits = add_commits(box, [f"Commit {number}" for number in range(12)])
    for number, commit in enumerate(commits):
        version, seconds = ("1.0", 1e-3) if number < 6 else ("2.0", 3e-3)
        add_series(box, commit, {A: {"time": seconds, "ratio": 1.0}}, notes={A: {"dependencies": "d"}})
        [path] = (box.root / "results").glob(f"*/{commit[:8]}-*")
        result = json.loads(path.read_text())
        result["convkit"]["dependencies"] = {"d": {"dep": version}}
        path.write_text(json.dumps(result))
    visit(page, publish(box), "index.html#dep-2.0")
    expect(page.locator(":target")).to_contain_text("dep 1.0 → 2.0")
    expect(page.locator(":target figcaption")).to_contain_text("Wall time")
    expect(page.locator(":target .named")).to_have_text("dep-2.0")
    page.locator(":target").get_by_role("link", name=A, exact=True).click()
    expect(page.locator("#view li")).to_contain_text(["3.0× time with dep 1.0 → 2.0"])
