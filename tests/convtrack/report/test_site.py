"""The published site in real Chromium."""

import calendar
import csv
import json
import random
import re
import subprocess
import sys
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import feedparser
import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect

from convbench.tracking import scoreboard
from convtrack.analysis.overview import Analysis
from convtrack.project import Project
from convtrack.report import wording
from convtrack.store import comparisons
from convtrack.store.comparisons import Report
from convtrack.verdict import Status, Verdict
from tests.fixtures.browsing import DRAWN_VIEW, publish, served, visit
from tests.fixtures.generated import add_commits, add_results
from tests.fixtures.sandbox import CHECKOUT, BareSandbox
from tests.fixtures.toy import ForkedToy

HOSTILE = '</script><img src=x onerror=alert(1)> & "quoted" {{ 7 * 7 }}'
REAL_CASE, HOSTILE_CASE = "n1-c512-4x4-k512-3x3-s1", "<b>=1+1</b>"
STEM = "n1-c3-224x224-k64-7x7-s2"
VIEWS = ["index.html", "all.html", "overview.html", "scoreboard.html", "case.html", "compare.html"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box = BareSandbox(tmp_path_factory.mktemp("site") / "clone")
    box.repo.create_remote("origin", "git@github.com:someone/fork.git")
    commits = add_commits(
        box, [f"{HOSTILE}\x1b\uffff\u202e" if number == 10 else f"Commit {number}" for number in range(20)]
    )
    levels = {REAL_CASE: (10, 1.5), HOSTILE_CASE: (15, None), "better": (5, 0.5), "steady": (0, 1)}

    def level(case, number):
        return levels[case][1] if number >= levels[case][0] else 1

    add_results(box, dict(enumerate(commits)), list(levels), level)
    add_results(box, {0: commits[0]}, list(levels), machine="=quiet", started=time.time() - 4 * 86400)
    return SimpleNamespace(folder=publish(box), commits=commits)


def test_the_front_page_says_what_since_when_and_by_how_much(page, site):
    visit(page, site.folder, "index.html")
    expect(page.locator("h1")).to_contain_text("2 open alerts")
    broken, slower = page.locator("article").all()
    expect(broken.locator("h3")).to_contain_text(f"fails: cpu/{HOSTILE_CASE} (mkldnn)")
    expect(slower.locator("h3")).to_contain_text("time: 3×3 filters from 512 to 512 channels (mkldnn)")
    expect(slower.locator("svg .named")).to_have_text(site.commits[10][:8])
    for text in (REAL_CASE, "suspected", HOSTILE, f"convkit check {site.commits[9][:8]} {site.commits[10][:8]}"):
        expect(slower).to_contain_text(text)
    diff = f"https://github.com/someone/fork/commit/{site.commits[10]}"
    expect(slower.get_by_role("link", name="commit")).to_have_attribute("href", diff)
    expect(page.locator("body")).not_to_contain_text("cpu/better")  # an improvement is shown once it is confirmed
    expect(page.locator(".machines li", has=page.locator(".warn:visible"))).to_contain_text(["=quiet"])


def test_a_history_can_be_read_with_the_keyboard(page, site):
    visit(page, site.folder, "index.html")
    page.get_by_role("link", name=f"cpu/{REAL_CASE}/mkldnn", exact=True).press("Enter")
    expect(page.locator("#view")).to_contain_text("3×3 filters from 512 to 512 channels")
    expect(page.locator("line.step")).to_have_count(1)
    page.locator("svg").first.focus()
    for key in ["Home"] + ["ArrowRight"] * 10:
        page.keyboard.press(key)
    expect(page.locator(".readout").first).to_contain_text(HOSTILE)


def test_only_lines_with_one_baseline_share_an_axis(page, site):
    visit(page, site.folder, f"case.html?case=cpu/{REAL_CASE}")
    expect(page.locator("figcaption")).to_contain_text(["raw MKLDNN operator", "raw THNN operator"])
    page.get_by_label("Show").select_option("time")
    expect(page.locator("figcaption")).to_have_text([re.compile("Wall time.*mkldnn.*thnn")])


def test_a_chart_is_zoomed_by_a_drag_and_keeps_that_in_the_url(page, site):
    visit(page, site.folder, f"case.html?case=cpu/{REAL_CASE}")
    box = page.locator("svg").first.bounding_box()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.85 * box["width"], box["y"] + 100)
    page.mouse.up()
    page.wait_for_url("**from=*")
    page.reload()
    page.locator("svg").first.press("Home")
    expect(page.locator(".readout").first).to_contain_text("Commit 13")
    expect(page.locator("line.step")).to_have_count(0)
    page.get_by_role("button", name="Show all commits").click()
    expect(page.locator("line.step")).to_have_count(1)


def test_the_overview_leads_with_alerts_and_is_searched_by_words(page, site):
    visit(page, site.folder, "overview.html")
    expect(page.locator(".spark")).to_have_count(8)
    expect(page.locator(".card h3")).to_contain_text([HOSTILE_CASE, REAL_CASE, "better", "steady"])
    page.get_by_role("searchbox").fill("MKLDNN 3x3 batch")
    expect(page.locator(".spark")).to_have_count(1)
    page.get_by_role("link", name="▲ alert").click()
    expect(page.locator(":target")).to_contain_text(REAL_CASE)


@pytest.mark.parametrize("view", ["overview", "scoreboard", "compare"])
def test_a_search_without_a_match_and_an_unknown_machine_leave_a_way_on(page, site, view):
    visit(page, site.folder, f"{view}.html?filter=nothing")
    expect(page.locator("#view")).to_contain_text("Nothing here matches “nothing”")
    page.goto(f"{site.folder.as_uri()}/{view}.html?machine=gone")
    expect(page.get_by_role("alert")).to_contain_text("no results from the machine gone")
    page.get_by_label("Machine").select_option("generated")
    expect(page.locator("#view")).to_contain_text(REAL_CASE if view != "compare" else "same")


def test_a_compare_address_names_both_commits_and_a_phone_shows_the_verdict(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, site.folder, "compare.html")
    page.get_by_label("From").select_option(site.commits[0][:12])
    assert all(part in page.url for part in (f"head={site.commits[19][:12]}", "machine=generated"))
    verdict = page.get_by_text("▲ slower, unconfirmed").bounding_box()
    assert verdict["x"] + verdict["width"] < 360
    visit(page, site.folder, "scoreboard.html")
    assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
    row = page.locator("tr", has_text=REAL_CASE)
    expect(row.locator("td:visible")).to_contain_text([REAL_CASE, "thnn", "▲ slow", "ms", "×", "ms", "×"])


def test_the_explorer_without_a_network_leads_back(browser, site):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(f"{site.folder.as_uri()}/explorer.html", wait_until="commit")
        page.get_by_role("link", name="overview of every benchmark").click()
        expect(page.locator(".spark")).to_have_count(8)


def store(box, base, head, machine="generated", ratio=1.5):
    project = Project.find(box.root)
    verdict = Verdict(project.extension.series_named(f"cpu/{STEM}/mkldnn"), Status.SLOWER, ratio, 1.4, 1.6, 8)
    comparisons.store(project, Report(base, head, machine, 0.02, [], [verdict]))


def test_a_link_to_an_alert_lasts_through_every_state(page, box):
    commits, entries = add_commits(box, [f"Commit {number}" for number in range(30)]), []

    def measure(numbers):
        add_results(box, {n: commits[n] for n in numbers}, [STEM], lambda case, n: 1.5 if 10 <= n < 22 else 1)

    def follow(status, commit):
        folder = publish(box)
        page.goto("about:blank")
        visit(page, folder, f"index.html#{commits[14][:8]}")
        expect(page.locator(":target .tag")).to_have_text(status)
        expect(page.locator(":target svg .named")).to_have_text(commit[:8])
        feed = feedparser.parse((folder / "alerts.xml").read_bytes())
        assert not feed.bozo
        entries.extend(entry for entry in feed.entries if entry.title.endswith(f"({status})"))

    measure([*range(8), *range(14, 20)])
    follow("suspected", commits[14])
    store(box, commits[7], commits[14])
    store(box, commits[9], commits[10])
    follow("confirmed", commits[10])
    box.run("convkit", "triage", commits[10][:8], "accepted", "--note", "worth <it>").check_returncode()
    follow("accepted", commits[10])
    expect(page.get_by_text("worth <it>")).to_be_visible()
    measure(range(20, 30))
    follow("fixed", commits[10])
    assert len({entry.id for entry in entries}) == 4
    assert calendar.timegm(entries[-1].updated_parsed) > box.repo.commit(commits[22]).committed_date
    visit(page, box.root / "html", f"index.html#{commits[10][:8]}")
    expect(page.locator(":target .tag")).to_have_text("fixed")
    visit(page, box.root / "html", f"index.html#{commits[27][:8]}")
    expect(page.get_by_role("status")).to_contain_text("No alert ends at commit")


def test_each_machine_shows_its_own_evidence_and_how_much_it_measured(page, box):
    commits, h100 = add_commits(box, list("abcdef")), "intel-xeon-f6m143-16c-nvidia-h100-80gb-hbm3"
    add_results(box, {5: commits[5]}, [STEM], machine=h100)
    add_results(box, dict(enumerate(commits[:4])), [STEM, REAL_CASE], machine=h100)
    store(box, commits[1], commits[2], "amd-epyc-f25m1-2c")
    visit(page, folder := publish(box), "index.html")
    machine = "NVIDIA H100 80GB HBM3 on Intel Xeon (Sapphire Rapids), 16 cores"
    expect(page.locator(".machines li")).to_contain_text([f"{machine} 2 of 4 series measured at {commits[5][:8]}"])
    expect(page.locator("article")).to_contain_text("AMD EPYC (Zen 3), 2 cores")
    expect(page.locator("article figcaption")).to_have_text("Time ÷ that before the change")
    expect(page.locator("article .named")).to_have_text(commits[2][:8])
    visit(page, folder, f"case.html?case=cpu/{STEM}")
    expect(page.locator("svg")).to_have_count(2)
    expect(page.locator("line.step")).to_have_count(0)
    visit(page, folder, "scoreboard.html")
    expect(page.locator("tr", has_text=REAL_CASE)).to_contain_text(commits[3][:8])
    page.get_by_role("searchbox").fill("resnet stem")
    expect(page.locator("tbody tr")).to_contain_text([STEM])
    expect(page.locator("#view")).to_contain_text(f"Measured at {commits[5][:8]}")


def test_compare_shows_changes_only_sorts_and_keeps_its_state_in_the_url(page, site):
    visit(page, site.folder, f"compare.html?base={site.commits[0][:8]}&head={site.commits[19]}")
    verdicts = page.locator("tbody td:last-child")
    expect(verdicts).to_have_text(["▲ failed", "▲ slower, unconfirmed", "▼ faster, unconfirmed"])
    page.get_by_role("button", name="Change").press("Enter")
    expect(verdicts).to_have_text(["▼ faster, unconfirmed", "▲ slower, unconfirmed", "▲ failed"])
    page.get_by_label("Show").select_option("all")
    page.get_by_role("searchbox").press_sequentially("steady")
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
        assert shown == {key.series.name: wording.word(t.between(*places)) for key, t in known.tracks.items()}
        seen |= set(shown.values())
    assert len(seen) >= 8
    table = box.run("asv", "compare", commits[12], commits[11]).stdout
    assert sorted(re.findall(r"time_conv.*\| ([a-z, ]+?)(?:(?: \(|; ).*)? +\|$", table, re.M)) == sorted(shown.values())


def test_another_projects_series_have_a_history_and_a_comparison(page, tmp_path):
    toy = ForkedToy(
        tmp_path / "project", "def track_lost(): return toy.cost('lost') - 3\ntrack_lost.unit = '<i>packets'"
    )
    toy.commit(lost=8)
    for command in (("run", "ALL"), ("publish",)):
        toy.run("asv", *command).check_returncode()
    visit(page, toy.folder / "site", "index.html")
    page.get_by_role("link", name="speed.track_lost", exact=True).click()
    expect(page.locator("svg")).to_contain_text("4 <i>packets")
    expect(page.get_by_role("link", name="Scoreboard")).to_have_count(0)
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".card")).to_contain_text(re.compile("speed.track_lost.*▲ alert.*5 <i>packets"))
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("tbody td")).to_have_text(
        ["speed.track_lost", "value", "-2 <i>packets", "5 <i>packets", "", "▲ more"]
    )


def test_the_scoreboard_names_winners(page, site):
    visit(page, site.folder, "scoreboard.html")
    expect(page.locator("tr", has_text=REAL_CASE)).to_contain_text("▲ slow")
    expect(page.locator("tr", has_text="better")).to_contain_text("▼ fast")
    expect(page.locator("tr", has_text=HOSTILE_CASE)).to_contain_text("failed")
    expect(page.locator("figcaption")).to_contain_text(["raw MKLDNN", "raw THNN", "Roofline"])


def test_a_new_case_does_not_move_the_scoreboards_mean():
    ratios = {0: {"a": 0.5}, 1: {"a": 0.5, "new": 2.0}, 2: {"a": 0.125, "new": 2.0}}
    assert scoreboard._speed_ups(ratios) == [[0, 1.0], [1, 1.0], [2, 2.0]]


def test_the_scoreboards_mean_keeps_its_history_when_the_suite_grows_and_skips_a_run_of_few_cases():
    ratios = {0: {"a": 1.0}, 1: {"a": 0.5}, 2: dict.fromkeys("abcde", 0.5), 3: {"b": 8.0}}
    assert scoreboard._speed_ups(ratios) == [[0, 1.0], [1, 2.0], [2, 2.0]]


@pytest.mark.slow
def test_every_view_of_our_own_results_on_every_machine(page, tmp_path):
    subprocess.run([sys.executable, "-m", "asv", "publish", "--html-dir", tmp_path / "html"], cwd=CHECKOUT, check=True)
    for machine in (CHECKOUT / "results").glob("*/machine.json"):
        for view in VIEWS[2:]:
            visit(page, tmp_path / "html", f"{view}?machine={machine.parent.name}&show=all")
            assert page.locator("[role=alert]").all_inner_texts() == [], (machine, view)
            assert page.locator("#view svg, #view table").count(), (machine, view)


@pytest.mark.parametrize("view", VIEWS)
def test_a_phone_in_the_dark_under_a_sub_path(page, site, view):
    with served(site.folder) as address:
        page.set_viewport_size({"width": 360, "height": 700})
        page.emulate_media(color_scheme="dark")
        page.goto(f"{address}/{view}")
        page.wait_for_selector(f"{DRAWN_VIEW}, article svg")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")


def test_feed_badge_and_csv_keep_text_as_text(site):
    feed = feedparser.parse((site.folder / "alerts.xml").read_bytes())
    assert not feed.bozo and [HOSTILE in entry.summary for entry in feed.entries] == [False, True]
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
    for headline in ("Nothing is measured yet", "nothing to compare yet"):
        folder = publish(box)
        for view in reversed(VIEWS):
            visit(page, folder, view)
        expect(page.locator("h1")).to_contain_text(headline)
        add_results(box, {0: box.repo.head.commit.hexsha}, [REAL_CASE])
