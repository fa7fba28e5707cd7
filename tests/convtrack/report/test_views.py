"""The overview, the scoreboard, the history and the Compare page of one mixed history, in real Chromium."""

import csv
import re
from types import SimpleNamespace

import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect

from convbench.workloads.catalog import tracked
from convtrack.analysis.overview import Overview
from convtrack.project import Project
from convtrack.report.site import comparing, data
from convtrack.report.site.suite import Suite
from tests.fixtures.browsing import publish, served, visit
from tests.fixtures.generated import add_commits, add_results, add_series
from tests.fixtures.sandbox import CHECKOUT, BareSandbox

SPECS = tracked(CHECKOUT).values()
HALF, BRAIN, SINGLE = (
    next(spec.case for spec in SPECS if spec.group == "gpu" and spec.problem.dtype == dtype)
    for dtype in ("float16", "bfloat16", "float32")
)
LAYER = next(spec.case for spec in SPECS if spec.group == "operators")
MODEL = "compiled/resnet50-training-gpu/convkit"
MEASURED = [3, 4, 9, 10, 17, 18, 29]


def values(number):
    slowed = 1.5 if number >= 10 else 1
    return {
        f"gpu/{HALF}/triton": {"time": 1e-5 * slowed, "ratio": 0.1 * slowed, "peak memory": 1000 * slowed},
        f"gpu/{HALF}/cudnn": {"time": 1e-4, "ratio": 1.0},
        f"gpu/{HALF}/cutlass": {"time": 4e-3, "ratio": 40.0},
        f"gpu/{BRAIN}/triton": {"time": 371e-6, "ratio": 1.05},  # the clock dropped before cuDNN was timed
        f"gpu/{BRAIN}/cudnn": {"time": 411e-6, "ratio": 1.0},
        f"gpu/{SINGLE}/cudnn": {"time": 1e-4, "ratio": 1.0},
        f"operators/{LAYER}/auto": {"time": 2e-3, "ratio": 1.0},
        f"operators/{LAYER}/triton": {"time": 2e-5, "ratio": 0.5},
        "cpu/a/mkldnn": {"time": 1e-3, "ratio": 1.0},
        "cpu/a/thnn": {"time": 2e-3, "ratio": 1.0},
        MODEL: {"time": 0.0137, "ratio": 0.5 if number > 9 else 0.8, "peak memory": 5.2e9, "memory ratio": 0.97},
        f"{MODEL}-loop": {"time": 0.025, "ratio": 0.8},
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box = BareSandbox(tmp_path_factory.mktemp("views") / "clone")
    commits = add_commits(box, [f"Commit {number}" for number in range(31)])
    for number in MEASURED:
        notes = {"cpu/a/thnn": {"disturbed": "it waited"}} if number == 29 else {}
        add_series(box, commits[number], values(number), driver="2" if number == 3 else "3", notes=notes)
    add_series(box, commits[0], values(0), machine="old")
    return SimpleNamespace(folder=publish(box), commits=commits, box=box)


def compare(page, site, base, head, more=""):
    visit(page, site.folder, f"compare.html?base={site.commits[base]}&head={site.commits[head]}{more}")


def test_compiled_models_lead_the_scoreboard_beside_mkldnn_against_thnn(page, site):
    visit(page, site.folder, "scoreboard.html")
    expect(page.locator("#view h2")).to_contain_text(["against torch.compile", "MKLDNN against THNN"])
    expect(page.locator("#compiled")).to_contain_text("Training on the GPU: 2.00×")
    expect(page.locator("#compiled td")).to_contain_text(["resnet50", "2.00×", "13.7 ms", "1.25×", "5.20 GB", "0.970×"])
    expect(page.locator("#compiled .spark")).to_have_count(1)
    expect(page.locator("#compiled figcaption").first).to_contain_text("Speed-up over torch.compile on the GPU")
    expect(page.locator("#compiled")).not_to_contain_text(re.compile(r"over torch(?!\.compile)", re.I))


def test_a_winner_has_an_opponent_and_agrees_with_the_numbers(page, site):
    visit(page, site.folder, "scoreboard.html?group=gpu")
    for case, winner in ((HALF, "triton"), (BRAIN, "tie"), (SINGLE, "")):
        row = page.locator("tr", has=page.get_by_role("link", name=case, exact=True))
        expect(row.locator("[data-column=winner]")).to_have_text(winner)
    expect(page.locator("#gpu")).to_contain_text("Wins: triton 1, tie 1; 1 without an opponent")
    visit(page, site.folder, "scoreboard.html?group=operators")  # a GPU does not win against a CPU
    expect(page.locator("#view")).not_to_contain_text(re.compile("Wins|Winner"))


def test_the_overview_tells_cpu_from_gpu_and_marks_a_disturbed_point(page, site):
    visit(page, site.folder, "overview.html")
    expect(page.locator(".card", has_text=f"operators/{LAYER}").locator("li")).to_contain_text(["CPU", "GPU"])
    expect(page.locator("li", has_text="⚠ disturbed")).to_contain_text(["thnn"])


@pytest.mark.parametrize(
    ("words", "cases"),
    [(f"gpu/{HALF}/cudnn", [HALF]), ("gpu/ float16", [HALF]), ("gpu/ bfloat16", [BRAIN]), ("gpu/ fp32", [SINGLE])],
)
def test_a_filter_finds_what_was_asked_for(page, site, words, cases):
    for view in ("overview.html?", "scoreboard.html?group=gpu", "compare.html?show=all"):
        visit(page, site.folder, f"{view}&filter={words}")
        links = page.locator("#view a[href^=case]").evaluate_all("links => links.map((link) => link.href)")
        assert {found for link in links for found in re.findall(r"case=gpu%2F([^&]+)", link)} == set(cases), view


def test_only_what_is_slower_can_be_shown(page, site):
    for asked in ("show=slower", "filter=only slower"):
        visit(page, site.folder, f"overview.html?{asked}")
        expect(page.locator(".sparks li")).to_contain_text(["▲ alert"] * 2)
        expect(page.locator(".sparks li")).to_have_count(2)
    compare(page, site, 9, 10, "&show=slower")
    expect(page.locator("[data-column=verdict]")).to_have_text(["▲ slower, unconfirmed", "▲ more"])


def test_compare_sums_up_as_asv_compare_does(page, site):
    for base, head, words in ((9, 10, ["1 slower (1 unconfirmed)", "1 more"]), (3, 4, ["not compared"])):
        compare(page, site, base, head)
        shown = page.locator("#summary b").inner_text()
        printed = site.box.run("asv", "compare", site.commits[base], site.commits[head]).stdout
        assert f"\n{shown}.\n" in printed and all(each in shown for each in words)
    expect(page.locator("[data-column=verdict]").first).to_have_text("not compared: driver: 2 → 3")
    assert "measured differently; driver: 2 → 3" in printed


def test_a_history_of_several_backends_is_readable_and_names_its_own_commits(page, site):
    visit(page, site.folder, f"case.html?case=gpu/{HALF}&metric=time")
    heights = sorted(page.locator(f".series-{n} .dot").bounding_box()["y"] for n in range(3))
    assert min(heights[1] - heights[0], heights[2] - heights[1]) > 30
    labels = page.locator("svg .below").all_text_contents()
    assert len(labels) > 2 and set(labels) <= {site.commits[number][:8] for number in MEASURED}


@pytest.fixture
def address(site):
    with served(site.folder) as address:
        yield address


def test_the_newest_choice_wins_and_the_menu_keeps_the_machine(page, address):
    page.goto(f"{address}/case.html?machine=generated&case=cpu/a")
    page.wait_for_selector("#view svg")
    held = []
    page.route("**/data/*/*.js", lambda route: route.continue_() if held else held.append(route))
    page.get_by_label("Case").select_option(f"gpu/{HALF}")
    expect(page.locator("#view")).to_have_attribute("aria-busy", "true")
    page.get_by_label("Case").select_option(f"gpu/{BRAIN}")
    expect(page.locator("#view h2").first).to_contain_text(BRAIN)
    with page.expect_event("requestfinished"):
        held[0].continue_()
    page.evaluate("Promise.all(scripts.values())")
    expect(page.locator("#view h2").first).to_contain_text(BRAIN)
    page.get_by_label("Machine").select_option("old")
    for name in ("Scoreboard", "Alerts", "Overview"):
        expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute("href", re.compile("machine=old"))
        page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_label("Machine")).to_have_value("old")


def test_a_command_is_copied_by_keyboard_and_the_focus_stays_in_sight(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, site.folder, f"index.html#{site.commits[10][:7]}")
    page.locator(":target").get_by_role("button", name="Copy").press("Enter")
    expect(page.locator(":target .copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith(f"convkit check {site.commits[9][:8]}")

    page.set_viewport_size({"width": 700, "height": 700})
    visit(page, site.folder, "scoreboard.html?group=gpu")
    page.locator("th button").last.focus()
    for _ in range(page.locator("th button").count() - 2):
        page.keyboard.press("Shift+Tab")
        first = page.locator("th").first.bounding_box()
        assert page.locator(":focus").bounding_box()["x"] >= first["x"] + first["width"]


def test_the_csv_has_units_dates_and_references(site):
    with (site.folder / "results.csv").open(newline="") as file:
        rows = {row["metric"]: row for row in csv.DictReader(file) if row["series"] == MODEL}
    assert [rows[metric]["unit"] for metric in ("time", "ratio", "peak memory")] == ["seconds", "×", "bytes"]
    assert (rows["ratio"]["reference"], rows["time"]["reference"]) == ("torch.compile on the GPU", "")
    assert rows["time"]["date"] == data.iso(site.box.repo.commit(rows["time"]["commit"]).committed_date)


def test_a_long_history_has_verdicts_on_releases_and_alerts_between_other_commits(page, box, monkeypatch):
    commits = add_commits(box, [f"Commit {number}" for number in range(130)])
    add_results(box, dict(enumerate(commits)), ["a"], lambda case, number: 1.5 if number >= 60 else 1)
    box.repo.create_tag("v1", commits[20])
    folder, project = publish(box), Project.find(box.root)
    monkeypatch.setattr(comparing, "_MOST_PAIRS", 200)
    data.write(Overview(project), Suite(project, {}), folder)
    visit(page, folder, "compare.html?base=v1")
    expect(page.locator("[data-column=verdict]")).to_have_text(["▲ slower, unconfirmed"])
    visit(page, folder, f"compare.html?base={commits[30]}&head={commits[90]}")
    expect(page.locator("[data-column=verdict]")).to_have_text(re.compile(r"▲ \+\d\d\.\d% time, suspected"))
    expect(page.locator("#summary")).to_contain_text("1 with an alert in between, 1 without an alert in between")

    next(project.results.glob(f"*/{commits[60][:8]}-*")).write_text("{")  # far from both, and so never read
    done = box.run("asv", "compare", commits[10], commits[120])
    assert "1 slower (1 unconfirmed)" in done.stdout and "damaged" not in done.stdout + done.stderr
