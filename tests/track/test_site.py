"""The published site in real Chromium."""

import csv
import functools
import http.server
import json
import random
import re
import shutil
import threading
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect, sync_playwright

from convtrack.analysis.alerts import Analysis
from convtrack.project import Project
from convtrack.store import comparisons
from convtrack.store.comparisons import Report, Status, Verdict
from evaluation.generated import add_commits, add_results
from evaluation.sandbox import Sandbox
from evaluation.toy import Toy

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

HOSTILE = '</script><img src=x onerror=alert(1)> & "quoted" {{ 7 * 7 }}'
REAL_CASE, HOSTILE_CASE = "n1-c512-4x4-k512-3x3-s1", "<b>=1+1</b>"
VIEWS = ["index.html", "scoreboard.html", "case.html", "compare.html"]


def publish(box):
    done = box.run("asv", "publish")
    assert done.returncode == 0, done.stdout + done.stderr
    return box.root / "html"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("site") / "clone")
    box.repo.create_remote("origin", "git@github.com:someone/fork.git")
    commits = add_commits(box, [f"{HOSTILE}\x1b" if number == 10 else f"Commit {number}" for number in range(20)])
    levels = {REAL_CASE: (10, 1.5), HOSTILE_CASE: (15, None), "better": (5, 0.5), "steady": (0, 1)}

    def level(case, number):
        return levels[case][1] if number >= levels[case][0] else 1

    add_results(box, dict(enumerate(commits)), list(levels), level)
    add_results(box, {0: commits[0]}, list(levels), machine="=quiet", started=time.time() - 4 * 86400)
    return SimpleNamespace(folder=publish(box), commits=commits)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on any console error, dialog or request to another host."""
    page = browser.new_page()
    problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1")) or problems.append(r.url))
    yield page
    page.close()
    assert problems == []


def visit(page, folder, address):
    page.goto(f"{folder.as_uri()}/{address}")
    if not address.startswith("index"):
        page.wait_for_selector("#view > div")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_front_page_says_what_since_when_and_by_how_much(page, site):
    visit(page, site.folder, "index.html")
    expect(page.locator("h1")).to_contain_text("2 open alerts")
    broken, slower = page.locator("article").all()
    expect(broken).to_contain_text(f"fails: cpu/{HOSTILE_CASE}/mkldnn")
    for text in (REAL_CASE, "suspected", HOSTILE, f"convkit check {site.commits[9][:8]} {site.commits[10][:8]}"):
        expect(slower).to_contain_text(text)
    diff = f"https://github.com/someone/fork/commit/{site.commits[10]}"
    expect(slower.get_by_role("link", name="commit")).to_have_attribute("href", diff)
    expect(page.locator("details")).to_have_count(0)  # an improvement is shown once it is confirmed
    expect(page.locator(".machines li", has=page.locator(".warn:visible"))).to_contain_text(["=quiet"])


def test_a_history_can_be_read_with_the_keyboard(page, site):
    visit(page, site.folder, "index.html")
    page.get_by_role("link", name=f"cpu/{REAL_CASE}/mkldnn", exact=True).press("Enter")
    expect(page.locator("#view")).to_contain_text("3×3 filters from 512 to 512 channels")
    expect(page.locator("line.step")).to_have_count(1)
    page.locator("svg").focus()
    for key in ["Home"] + ["ArrowRight"] * 20:
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text(HOSTILE)


def test_compare_shows_changes_only_sorts_and_keeps_its_state_in_the_url(page, site):
    visit(page, site.folder, f"compare.html?base={site.commits[0][:8]}&head={site.commits[19]}")
    verdicts = page.locator("tbody td:last-child")
    expect(verdicts).to_have_text(["▲ broken", "▲ slower, unconfirmed", "▼ faster, unconfirmed"])
    page.get_by_role("button", name="Change").press("Enter")
    expect(verdicts).to_have_text(["▼ faster, unconfirmed", "▲ slower, unconfirmed", "▲ broken"])
    page.get_by_label("Show").select_option("all")
    page.get_by_label("Filter").press_sequentially("steady")
    page.reload()
    expect(verdicts).to_have_text(["same"] * 2)


def test_the_compare_page_gives_the_verdicts_of_asv_compare(page, box):
    r = random.Random(0)
    commits = add_commits(box, [f"Commit {number}" for number in range(16)])
    cases = [f"case{number}" for number in range(12)]
    steps = {(case, n): r.choice([1, 1, 1, 1.03, 1.08, 1.3, 0.7]) for case in cases for n in range(8)}
    add_results(box, dict(enumerate(commits)), cases, lambda c, n: steps[c, n // 2], footprint=lambda n: f"f{n // 2}")
    project = Project.find(box.root)
    for base, head in [(n, n + 1) for n in range(1, 15, 2)] + [(0, 7)]:
        verdicts = []
        for case in r.sample(cases, 9):
            ratio = r.choice([1, steps[case, head // 2] / steps[case, base // 2]])
            status = r.choice(["undecided", "same" if ratio == 1 else "slower" if ratio > 1 else "faster"])
            series, margin = project.extension.series_named(f"cpu/{case}/mkldnn"), r.choice([0.01, 0.3])
            verdicts.append(Verdict(series, Status(status), ratio, ratio - margin, ratio + margin, 8))
        comparisons.store(project, Report(commits[base], commits[head], "generated", 0.02, [], verdicts))
    folder, known, seen = publish(box), Analysis(project), set()
    for base, head in [(0, 1), (1, 2), (2, 5), (0, 6), (7, 0), (3, 15), (9, 12), (12, 11)]:
        visit(page, folder, f"compare.html?base={commits[base]}&head={commits[head]}&show=all")
        cells = (page.locator(f"tbody td:{which}-child").all_inner_texts() for which in ("first", "last"))
        shown = {series: verdict.lstrip("▲▼ ") for series, verdict in zip(*cells, strict=True)}
        places = [known.branch.positions[commits[number]] for number in (base, head)]
        assert shown == {key.series.name: t.between(*places).words(True) for key, t in known.tracks.items()}
        seen |= set(shown.values())
    assert len(seen) >= 8
    table = box.run("asv", "compare", commits[12], commits[11]).stdout
    assert sorted(re.findall(r"time_conv.*\| ([a-z, ]+?)(?: \(.*)? +\|$", table, re.M)) == sorted(shown.values())


def test_another_projects_series_have_a_history_and_a_comparison(page, tmp_path):
    toy = Toy(tmp_path / "project", "def track_lost(): return toy.cost('lost') - 3\ntrack_lost.unit = '<i>packets'")
    toy.commit(lost=8)
    for command in (("run", "ALL"), ("publish",)):
        toy.run("asv", *command).check_returncode()
    visit(page, toy.folder / "site", "index.html")
    page.get_by_role("link", name="speed.track_lost", exact=True).click()
    expect(page.locator("svg")).to_contain_text("4 <i>packets")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("tbody td")).to_have_text(
        ["speed.track_lost", "value", "-2 <i>packets", "5 <i>packets", "", "▲ more"]
    )


def test_the_scoreboard_names_winners(page, site):
    visit(page, site.folder, "scoreboard.html")
    expect(page.locator("tr", has_text=REAL_CASE)).to_contain_text("▲ slow")
    expect(page.locator("tr", has_text="better")).to_contain_text("▼ fast")
    expect(page.locator("tr", has_text=HOSTILE_CASE)).to_contain_text("failed")
    expect(page.locator("svg")).to_have_count(2)


@pytest.mark.parametrize("view", VIEWS)
def test_a_phone_in_the_dark_under_a_sub_path(page, site, view):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.set_viewport_size({"width": 360, "height": 700})
        page.emulate_media(color_scheme="dark")
        page.goto(f"http://127.0.0.1:{server.server_port}/html/{view}")
        page.wait_for_selector("#view > div, .verdict")
        server.shutdown()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")


def test_feed_badge_and_csv_keep_text_as_text(site):
    summaries = ElementTree.parse(site.folder / "alerts.xml").findall(".//{*}summary")
    assert [HOSTILE in summary.text for summary in summaries] == [False, True]
    assert ElementTree.parse(site.folder / "badge.svg").getroot().get("aria-label") == "benchmarks: 2 open alerts"
    with (site.folder / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 21 * 8 * 2
    assert {row["machine"] for row in rows} == {"generated", "'=quiet"}


def test_the_explorers_list_has_the_same_step(site):
    [path] = site.folder.glob("graphs/**/machine-generated/**/summary.json")
    [row] = [
        row for row in json.loads(path.read_text()) if f"track_ratio('{REAL_CASE}', 'mkldnn')" in row["pretty_name"]
    ]
    revisions = json.loads((site.folder / "index.json").read_text())["revision_to_hash"]
    assert revisions[str(row["change_rev"][1])] == site.commits[10]
    assert row["last_value"] / row["prev_value"] == pytest.approx(1.5, rel=0.02)


def test_an_empty_history_and_then_one_commit(page, box):
    for headline in ("Nothing is measured yet", "No open alerts"):
        folder = publish(box)
        for view in reversed(VIEWS):
            visit(page, folder, view)
        expect(page.locator("h1")).to_contain_text(headline)
        add_results(box, {0: box.repo.head.commit.hexsha}, [REAL_CASE])
