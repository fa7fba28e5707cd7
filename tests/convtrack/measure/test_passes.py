"""What a pass of `check` rules out, what it says when it cannot, and why something is slower."""

import json
import shlex
import signal
import time

import psutil
import pytest

from tests.fixtures.toy import Toy

COUNT = "def track_count(): return 100 * toy.cost('count')\n"
PARTS = """
def spin(count):
    for number in range(count):
        number * number

def parse():
    spin(3000)

def render():
    {render}
"""
PAGES = """
def track_parse():
    toy.parse()
    return 1

def time_render():
    toy.parse()
    toy.render()
"""


def commit(toy, **files):
    for name, text in files.items():
        toy.write(name, text)
    toy.repo.git.add("--all")
    toy.repo.git.commit("--message", "Change")
    return toy.repo.head.commit.hexsha


def check(toy, *arguments, **environment):
    done = toy.run("convtrack", "check", *arguments, "--format", "json", **environment)
    report = json.loads(done.stdout or "{}")
    verdicts = {v["series"].removeprefix("speed."): v for v in report.get("verdicts", ())}
    return done.returncode, report.get("summary", done.stderr), verdicts


@pytest.mark.slow
def test_a_slowdown_is_explained_in_every_view(tmp_path):
    toy = Toy(tmp_path / "project", PAGES)
    commit(toy, **{"sources/__init__.py": PARTS.format(render="spin(3000)")})
    commit(toy, **{"sources/__init__.py": PARTS.format(render="for _ in range(20): spin(3000)")})
    status, summary, verdicts = check(toy, "HEAD~1", "HEAD", "--store")
    slower, screened = verdicts.values()
    assert status == 1 and summary.startswith("1 series is slower: speed.time_render (")
    assert (slower["screened"], screened["screened"]) == (False, True) and screened["high"] == 1
    assert [(f["name"], f["calls"]) for f in slower["functions"]] == [
        ("toy/__init__.py: render", [1, 1]),
        ("toy/__init__.py: spin", [2, 21]),
    ]
    toy.run("asv", "run", "HEAD^!", "--quick", "--bench", "render").check_returncode()
    toy.run("asv", "publish").check_returncode()
    views = [toy.run("convtrack", "regressions", "--format", form).stdout for form in ("text", "markdown")]
    for view in (*views, (toy.folder / "site/index.html").read_text()):
        assert ".py: render (" in view and "2 → 21 calls" in view
    assert toy.json("regressions")["alerts"][0]["findings"][0]["functions"] == slower["functions"]


@pytest.mark.slow
def test_threads_and_new_interpreters_are_explained_too(tmp_path):
    source = """
        import threading
        def time_beside_a_gpu():
            toy.render()
        time_beside_a_gpu.uses = "gpu"
        def time_thread():
            (thread := threading.Thread(target=toy.render)).start()
            thread.join()
        def timeraw_render():
            return "toy.render()", "import toy"
    """
    toy = Toy(tmp_path / "project", source)
    for count in (30_000, 600_000):
        commit(toy, **{"sources/__init__.py": PARTS.format(render=f"spin({count})")})
    for verdict in check(toy, "HEAD~1", "HEAD", "--threshold", "100%")[2].values():
        assert "toy/__init__.py: render" in [function["name"] for function in verdict["functions"]]


@pytest.mark.slow
def test_one_slow_case_among_many_with_a_slow_setup_and_one_that_takes_seconds(tmp_path):
    source = """
        import time
        class Many:
            params = list(range(20))
            def setup(self, number):
                time.sleep(0.1)
            def time_work(self, number):
                toy.work(f"case{number}", 20_000)
        def time_long():
            time.sleep(0.1 * toy.cost("long"))
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit(case17=10, long=12)
    status, _, verdicts = check(toy, "HEAD~1", "HEAD", "--threshold", "100%")
    assert status == 1 and {name for name, v in verdicts.items() if v["status"] not in ("same", "bounded")} == {
        "Many.time_work(17)",
        "time_long",
    }


def test_changed_only_runs_nothing_where_the_whole_package_is_the_same(tmp_path):
    toy = Toy(tmp_path / "project", "def time_broken(): raise KeyError")
    status, _, verdicts = check(toy, "HEAD", "HEAD", "--changed-only")
    assert (status, verdicts["time_broken"]["detail"]) == (0, "they run the same code")
    status, errors, _ = check(toy, "HEAD", "HEAD", "--bench", "nothing-is-called-this")
    assert (status, errors) == (2, "convtrack: no case matches 'nothing-is-called-this'\n")


def test_a_limit_is_kept_and_status_3_names_what_is_left(tmp_path):
    toy = Toy(tmp_path / "project", "import time\ntimeout = 999\ndef time_hang(): time.sleep(999)")
    start = time.monotonic()
    status, summary, _ = check(toy, "HEAD", "HEAD", "--seconds", "1")
    assert (status, summary) == (3, "The check is not finished. 1 series has no bound yet: speed.time_hang.")
    assert time.monotonic() - start < 300


@pytest.mark.slow
def test_an_interrupted_check_reports_and_stores_what_it_has(tmp_path):
    started = tmp_path / "started"
    source = f"""
        import os, pathlib
        def track_count(): return 100 * toy.cost('count')
        def track_luck():
            if (pair := int(os.environ["CONVTRACK_PAIR"])) > 6:
                pathlib.Path({str(started)!r}).touch()
            return toy.cost('count') ** (9 if pair % 2 else -9)
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit(count=2)
    with toy.start("convtrack", "check", "HEAD~1", "HEAD", "--store") as process:
        while process.poll() is None and not started.exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert process.returncode == 1 and "track_count (2.0×). 1 series has no bound yet" in output, output
    assert len(list(toy.results.glob("checks/*"))) == 1


@pytest.mark.slow
def test_a_series_can_be_triaged_as_too_noisy(tmp_path):
    source = """
        import os, time
        def track_luck():
            time.sleep(0.02)
            return toy.cost("luck") ** (9 if int(os.environ["CONVTRACK_PAIR"]) % 2 else -9)
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit(luck=2)
    for decision, status in ("noisy", 0), ("open", 3):
        toy.run("convtrack", "triage", "luck", decision, "--note", "by design").check_returncode()
        done = toy.run("convtrack", "check", "HEAD~1", "HEAD", "--seconds", "4")
        assert (done.returncode, "noisy: by design" in done.stdout) == (status, not status), done.stdout


def test_a_benchmark_file_that_imports_a_new_name_is_compared_as_the_base_has_it(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    toy.write("perf/suite/speed.py", f"import toy\nfrom toy import added\n{COUNT}def track_added(): return added")
    toy.commit("added = 1", count=10)
    status, _, verdicts = check(toy, "HEAD~1", "HEAD")
    assert (status, verdicts["track_count"]["ratio"], verdicts["track_added"]["status"]) == (1, 10, "new")
    assert check(toy, "HEAD~1", "HEAD", "--bench", "added")[0] == 0


@pytest.mark.slow
def test_a_benchmark_that_a_change_edits_or_adds_and_breaks_was_not_already_broken(tmp_path):
    source = "import toy\ndef track_never(): raise KeyError\ndef track_edited(): return toy.{}()\n"
    toy = Toy(tmp_path / "project", source.format("old"))
    toy.commit("def old(): return 1")
    toy.write("perf/suite/speed.py", source.format("new") + "def track_added(): return toy.new()")
    head = toy.commit("def new(): return 1 / 0")
    status, _, verdicts = check(toy, "HEAD~1", "HEAD")
    assert status == 1 and {name: (v["status"], v["detail"][:8]) for name, v in verdicts.items()} == {
        "track_added": ("failed", "ZeroDivi"),
        "track_edited": ("failed", "ZeroDivi"),
        "track_never": ("already broken", "KeyError"),
    }

    # Two older commits do not answer for a benchmark that came after them.
    toy.write("perf/suite/later.py", "import toy\ndef track_later(): return toy.newer()")
    assert check(toy, f"{head}~1", head, "--bench", "later")[2]["later.track_later"]["status"] == "already broken"


@pytest.mark.slow
def test_a_pass_names_the_series_that_the_change_has_removed(tmp_path):
    source = f"import toy\n{COUNT}def track_each(kind): return 1\ntrack_each.params = toy.KINDS\n"
    toy = Toy(tmp_path / "project", source + "def track_deleted(): return toy.cost('deleted')")
    toy.commit("KINDS = ['a', 'b']")
    toy.commit("KINDS = ['a']")
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD")
    assert done.returncode == 0 and done.stdout.startswith("Nothing that was compared is slower.")
    assert "This change removes or renames 1 series: speed.track_each('b')." in done.stdout

    toy.write("perf/suite/speed.py", source)
    toy.edit("KINDS = ['c']", deleted=10)
    assert "This change removes or renames 1 series: speed.track_deleted." in toy.run("convtrack", "check").stdout
    assert check(toy, "--bench", "count")[1].startswith("Nothing is slower.")


@pytest.mark.slow
def test_environments_that_lie_among_the_benchmarks_are_no_part_of_them(tmp_path):
    source = "import helper\ndef track_parse(): return helper.one(toy.parse())\n"
    toy = Toy(tmp_path / "project", source, env_dir="suite/env")
    dependency = """
import pathlib
site = pathlib.Path(target).parent
(site / "helper.py").write_text("def one(_): return 1")
(site / "helper-1.dist-info").mkdir(exist_ok=True)
(site / "helper-1.dist-info/METADATA").write_text("Name: helper\\nVersion: 1")
(site / "helper-1.dist-info/RECORD").write_text("helper.py,,")
"""
    commit(toy, **{"install.py": (toy.root / "install.py").read_text() + dependency})
    for count in (1, 2):
        commit(toy, **{"sources/__init__.py": PARTS.format(render=f"spin({count})")})
    assert check(toy, "HEAD~1", "HEAD")[2]["track_parse"]["screened"]


def test_a_suite_may_use_the_names_of_our_attributes_for_its_own_ends(tmp_path):
    source = """
        import datetime
        class Logs:
            params = [1, 2]
            stamp, uses = datetime.datetime.now(), "disk"
            def skip_reason(self, level, module): raise KeyError
            def track_count(self, n): return n * toy.cost("count")
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit(count=2)
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD")
    assert done.returncode == 1 and done.stdout.startswith("2 series are worse")
    assert [line for line in done.stderr.splitlines() if line.startswith("Warning")] == [
        f"Warning: speed.Logs: convtrack cannot take {what}, and ignores it"
        for what in ("this method as `skip_reason`", "'disk' as `uses`", "this datetime as `stamp`")
    ]

    toy.write("perf/suite/scores.py", "def track_loss(): return 1\ntrack_loss.higher_is_better = lambda: False")
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD")
    assert done.returncode == 2 and "higher_is_better of scores.track_loss must be True or False" in done.stderr


@pytest.mark.slow
def test_each_side_runs_its_own_file_after_a_rename(tmp_path):
    toy = Toy(tmp_path / "project", "")
    for name, count in ("old", 1), ("new", 10):
        toy.write("perf/suite/speed.py", f"import toy\nfrom toy import {name}\n{COUNT}")
        toy.commit(f"{name} = 1", count=count)
    assert check(toy, "HEAD~1", "HEAD")[2]["track_count"]["ratio"] == 10


def test_a_base_that_does_not_build_and_a_checkout_that_shadows_the_builds_are_no_pass(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    installer = (toy.root / "install.py").read_text()
    commit(toy, **{"install.py": "raise SystemExit(1)"})
    commit(toy, **{"install.py": installer})
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD")
    assert done.returncode == 2 and "it does not build" in done.stderr.splitlines()[-1]

    (toy.root / "toy").symlink_to("sources")
    done = toy.run("convtrack", "check", "HEAD~2", "HEAD", ASV_PYTHONPATH=str(toy.root))
    assert done.returncode == 2 and "and not the commit's build" in done.stderr


@pytest.mark.slow
def test_an_uncommitted_edit_inside_a_submodule_is_measured(tmp_path):
    inner = Toy(tmp_path / "inner", "")
    commit(inner, **{"level.py": "LEVEL = 1"})
    toy = Toy(tmp_path / "project", "from toy.inner.level import LEVEL\ndef track_level(): return LEVEL")
    toy.repo.git(c="protocol.file.allow=always").submodule("add", inner.root, "sources/inner")
    commit(toy)
    toy.write("sources/inner/level.py", "LEVEL = 5")
    allowed = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.file.allow", "GIT_CONFIG_VALUE_0": "always"}
    assert check(toy, **allowed)[2]["track_level"]["ratio"] == 5
    assert toy.repo.git.status("--short") == " m sources/inner"


@pytest.mark.slow
def test_a_rate_that_halves_is_worse_in_every_view(tmp_path):
    source = """
        def track_rows(): return 100 / toy.cost("it")
        track_rows.unit = "rows/s"
        class Told:
            higher_is_better = True
            def track_score(self): return -toy.cost("it")
        def track_faults(): return 100 / toy.cost("it")
        track_faults.unit, track_faults.higher_is_better = "faults/s", False
    """
    toy = Toy(tmp_path / "project", source)
    toy.commit(it=2)
    toy.run("asv", "run", "ALL").check_returncode()
    [alert] = toy.json("regressions")["alerts"]
    assert {f["series"] for f in alert["findings"]} == {"speed.track_rows", "speed.Told.track_score"}
    assert "-50.0% value" in toy.run("convtrack", "regressions").stdout
    rows = [
        line.split("|") for line in toy.run("asv", "compare", "HEAD~1", "HEAD").stdout.splitlines() if "speed" in line
    ]
    assert [(row[1].strip(), row[4].strip(), row[6].strip()) for row in rows] == [
        ("+", "n/a", "worse"),
        ("-", "0.50", "less"),
        ("+", "0.50", "worse"),
    ]
    done = toy.run("convtrack", "check", "HEAD~1", "HEAD")
    assert done.returncode == 1 and "2 series are worse: speed.track_rows (-50.0%), speed.Told" in done.stdout


@pytest.mark.slow
def test_the_configs_thresholds_hold_in_every_command(tmp_path):
    toy = Toy(tmp_path / "project", COUNT, regressions_thresholds={"speed": 0.5})
    toy.commit(count=1.2)
    assert check(toy, "HEAD~1", "HEAD")[:2] == (
        0,
        "Nothing is slower. The 1 series that runs changed code is at most 20.0% worse.",
    )
    toy.run("asv", "run", "ALL").check_returncode()
    assert "1 same, 0 slower" in toy.run("asv", "compare", "HEAD~1", "HEAD").stdout
    toy.configure(regressions_thresholds={"other": float("nan")})
    done = toy.run("convtrack", "regressions")
    assert done.returncode == 2 and "'other'" in done.stderr


@pytest.mark.slow
def test_a_change_accepts_its_own_slowdown_and_the_nightly_does_not_raise_it(tmp_path):
    toy = Toy(tmp_path / "project", COUNT)
    toy.repo.git.switch("--create", "feature")
    toy.commit(count=2)
    done = toy.run("convtrack", "check", "--accept", "exact now")
    assert done.returncode == 0 and "Commit triage.json" in done.stderr
    commit(toy)
    toy.repo.git.switch("main")
    toy.repo.git.merge("--no-ff", "--no-edit", "feature")
    done = toy.run("convtrack", "check", "HEAD^", "HEAD", "--format", "markdown")
    assert done.returncode == 0 and "but what is accepted" in done.stdout and "accepted: exact now" in done.stdout
    assert toy.run("convtrack", "nightly").returncode == 0

    again = toy.commit(count=4)
    assert check(toy, "HEAD^", "HEAD")[0] == 1
    assert [alert["head"] for alert in toy.json("nightly")["alerts"]] == [again]


@pytest.mark.slow
def test_an_alert_names_its_environment_and_is_reproduced_there(tmp_path):
    source = "import os\ndef track_count(): return toy.cost(os.environ['KIND'])"
    toy = Toy(tmp_path / "project", source, matrix={"env": {"KIND": ["first", "second"]}})
    toy.commit(second=3)
    toy.run("asv", "run", "ALL").check_returncode()
    [alert] = toy.json("regressions")["alerts"]
    assert "KINDsecond" in toy.run("convtrack", "regressions").stdout.split("To reproduce")[0]
    assert toy.run(*shlex.split(alert["command"])).returncode == 1


def test_a_child_in_a_session_of_its_own_ends_with_the_command(tmp_path):
    source = (
        "import subprocess\ndef track_child(): return subprocess.Popen(['sleep', '90'], start_new_session=True).pid"
    )
    toy = Toy(tmp_path / "project", source)
    toy.run("asv", "run", "HEAD^!").check_returncode()
    [path] = toy.results.glob("*/*-*.json")
    [pid], deadline = json.loads(path.read_text())["results"]["speed.track_child"][0], time.monotonic() + 20
    while any(p.pid == pid and p.info["status"] != psutil.STATUS_ZOMBIE for p in psutil.process_iter(["status"])):
        assert time.monotonic() < deadline
        time.sleep(0.05)
