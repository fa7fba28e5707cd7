"""The pages in docs/reference name all that the code has, and nothing else.

After changing a help text, run this file with EXPECTTEST_ACCEPT=1 to rewrite commands.md.
"""

import ast
import json
import math
import os
import re
import sys
from dataclasses import fields
from types import SimpleNamespace

import typer
from asv.config import Config

from convbench import cli as convkit
from convbench.cli import model_report
from convbench.comparing import model_bench, model_upgrade
from convbench.workloads.cases import FIELDS
from convtrack import cli as convtrack
from convtrack.analysis.findings import State
from convtrack.cli import check_report, environments
from convtrack.cli.output import TableFormat
from convtrack.jobs.confirm import DEFAULT_LIMIT
from convtrack.measure.suite import Traits
from convtrack.project import Project
from convtrack.report.site import data
from convtrack.series import Outcome, plain_series
from convtrack.store import comparisons, results, triage
from convtrack.verdict import Culprit, Status, Verdict
from tests.convbench.cli.conftest import convkit_cli  # noqa: F401
from tests.fixtures.generated import add_commits, add_results
from tests.fixtures.sandbox import CHECKOUT, BareSandbox

REFERENCE = CHECKOUT / "docs/reference"
COMMANDS = convtrack.COMMANDS | convkit._OWN
SHAPE_PANEL = "One shape"
# What our processes and asv's tell one another, and the shell's own.
UNDOCUMENTED_VARIABLES = {"CONVKIT_BACKWARD", "CONVKIT_MODEL", "CONVTRACK_COMMAND", "ASV_ENV_DIR", "PATH"}


def rows(page, heading=None):
    """The cells in the rows of a page's tables, or of those right under one heading."""
    sections = re.split(r"^#+ (.*)\n", (REFERENCE / page).read_text(), flags=re.M)
    texts = [text for title, text in zip(sections[1::2], sections[2::2], strict=True) if heading in (None, title)]
    return [line.strip("| ").split(" | ") for line in re.findall(r"^\| `.*", "".join(texts), re.M)]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def names(page, heading=None):
    """What the first column of those tables names."""
    return {name for first, *_ in rows(page, heading) for name in quoted(first)}


def in_source(pattern, *folders):
    paths = (path for folder in folders for path in (CHECKOUT / folder).rglob("*") if path.suffix in (".py", ".yml"))
    return {found for path in paths for found in re.findall(pattern, path.read_text())}


def literal_keys(path, one_of_them):
    """The keys of a dict that a module writes out, for output that takes seconds, a GPU or a cluster to get."""
    nodes = (node for node in ast.walk(ast.parse((CHECKOUT / path).read_text())) if isinstance(node, ast.Dict))
    each = [{key.value for key in node.keys if isinstance(key, ast.Constant)} for node in nodes]
    return set().union(*(keys for keys in each if one_of_them in keys))


def check_fields(expected):
    assert {heading: names("json.md", heading) for heading in expected} == {h: set(k) for h, k in expected.items()}


def parameter_row(parameter, note=""):
    assert parameter.help, f"{parameter.name} has no help"
    text, spelled = parameter.help, [parameter.metavar]
    if parameter.param_type_name == "option":
        spelled = [*parameter.opts, *parameter.secondary_opts]
        assert parameter.metavar != parameter.name.upper(), "typer 0.27 would spell the option in capitals"
        spelled[0] += "" if parameter.is_flag else f" {parameter.metavar}"
        if parameter.secondary_opts:
            text += f" Default: {'on' if parameter.default else 'off'}."
        elif isinstance(parameter.default, str | int | float) and parameter.default not in ("", False, math.inf):
            text += f" Default: {parameter.default}."
    assert "None" not in str(spelled), f"{parameter.name} has no metavar"
    first = ", ".join(f"`{each}`" for each in spelled).replace("|", "\\|")
    return f"| {first} | {note}{text} |"


def parameter_table(lines):
    return "\n".join(["| argument | meaning |", "|---|---|", *lines]) if lines else ""


def commands_page():
    """Only our own words and the parameters' plain attributes go in, so typer's layout plays no part."""
    trackers, every = (
        typer.main.get_command(convtrack._app("", "", c)).commands for c in (convtrack.COMMANDS, COMMANDS)
    )
    parts, shape = [], {}
    for name in COMMANDS:
        command, shared = every[name], {p.name for p in trackers[name].params} if name in trackers else None
        parameters = sorted(command.params, key=lambda p: p.param_type_name)
        of_shape = {p.name: parameter_row(p) for p in parameters if p.rich_help_panel == SHAPE_PANEL}
        arguments = [p.metavar if p.required else f"[{p.metavar}]" for p in parameters if p.param_type_name != "option"]
        lines = [
            parameter_row(p, "Only in `convkit`. " if shared and p.name not in shared else "")
            for p in parameters
            if p.name not in of_shape
        ]
        parts += [f"## `{' '.join(['convtrack' if name in trackers else 'convkit', name, *arguments])}`", command.help]
        parts += [parameter_table(lines), "It also takes [one shape](#one-shape)." if of_shape else ""]
        shape |= of_shape
    parts += [f"## {SHAPE_PANEL}", "These give one layer in place of `--workloads`.", parameter_table(shape.values())]
    return "\n" + "\n\n".join(filter(None, parts)) + "\n"


def test_commands(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["convkit"])
    page = REFERENCE / "commands.md"
    written, marker, generated = page.read_text().partition("-->\n")
    if os.environ.get("EXPECTTEST_ACCEPT"):
        page.write_text(written + marker + (generated := commands_page()))
    assert generated == commands_page(), "run this with EXPECTTEST_ACCEPT=1"


def test_what_the_plugin_changes():
    wrapped = {name.lower() for name in in_source(r'_wrap\((\w+), "run"', "convtrack/plugin")}
    expected = {f"asv {name}" for name in (*wrapped, "continuous")}  # which is made of `run` and `compare`
    assert names("commands.md", "What the plugin changes in asv") == expected
    assert not in_source("add_argument", "convtrack")


def test_config_keys():
    assert names("config.md", "The tracker's keys") == in_source(r'setting\([\w.]+, "(\w+)"', "convtrack", "convbench")
    assert ["`confirm_seconds`", f"{DEFAULT_LIMIT:g}"] in [row[:2] for row in rows("config.md")]
    known = set(vars(Config()))
    assert known & in_source(r"\bconf\.(\w+)", "convtrack") <= names("config.md", "asv's keys") <= known


def test_variables():
    folders = "convkit", "convtrack", "convbench", "benchmarks", ".github"
    ours = in_source(r"\bCONV(?:KIT|TRACK)_[A-Z_]*[A-Z]", *folders)
    others = in_source(r'os\.environ\.get\("(?!CONV)(\w+)"', *folders)
    assert set(filter(str.isupper, names("config.md"))) == (ours | others) - UNDOCUMENTED_VARIABLES


def test_benchmark_attributes():
    page = "benchmark-attributes.md"
    assert names(page, "How a case is run") == set(Traits.__struct_fields__) - {"explains"}
    asked = in_source(r'\b_attribute\([\w.]+, "(\w+)"', "convtrack/measure")
    asked |= {f"timer.{name}" for name in in_source(r'getattr\(timer, "(\w+)"', "convtrack/measure")}
    assert names(page, "What a value means") | names(page, "What a benchmark can report") == asked
    assert names(page, "Outcomes") == set(Outcome) - {Outcome.OK, Outcome.FAILED}


def report_of(*verdicts):
    return comparisons.Report("a" * 40, "b" * 40, "machine", 0.02, [], list(verdicts))


def test_exit_statuses():
    page, same = "exit-statuses.md", Verdict(plain_series("time_other"), Status.SAME, pairs=4)
    assert names(page, "By command") == set(COMMANDS)
    exits = in_source(r"(?:typer\.Exit|sys\.exit)\((.*)", "convtrack/cli", "convbench/cli")
    by_verdict = {s: check_report.exit_status(report_of(same, Verdict(plain_series("time_it"), s))) for s in Status}
    assert {name: int(status) for first, status in rows(page, "By verdict") for name in quoted(first)} == by_verdict
    assert names(page, "Exit statuses") == {*re.findall(r"\b\d+\b", " ".join(exits)), *map(str, by_verdict.values())}


def test_json_of_comparisons():
    verdict = Verdict(plain_series("time_it"), Status.SLOWER, 2, functions=(Culprit("it", 1, (1, 1)),))
    printed = check_report.as_json(report := report_of(verdict))
    model = model_upgrade.ModelReport(report, 1, [model_upgrade.Layer("it", 1, verdict, 1, 1)], {}).as_json()
    check_fields(
        {
            "Report": printed,
            "Verdict": printed["verdicts"][0],
            "Function": printed["verdicts"][0]["functions"][0],
            "Report on a model": model.keys() - printed.keys(),
            "Layer of a model": model["layers"][0],
            "`bisect --package`": environments.as_json("it", SimpleNamespace(slower=[], passed_over=[]), []),
            "`backfill`": literal_keys("convtrack/cli/backfill.py", "measured"),
        }
    )


def test_json_of_a_history(tmp_path, convkit_cli):  # noqa: F811
    box = BareSandbox(tmp_path / "clone")
    commits = add_commits(box, ["Fast", "Slow"])
    add_results(box, dict(enumerate(commits)), ["a"], lambda case, number: 1 + number)
    project = Project.find(box.root)
    verdict = Verdict(project.extension.series_named("cpu/a/mkldnn"), Status.SLOWER, 2, 1.9, 2.1, 8)
    comparisons.store(project, comparisons.Report(*commits, "generated", 0.02, [], [verdict]))
    comparisons.report_in(project, "generated")
    printed = json.loads(convkit_cli("regressions", "--config", box.root, "--format", "json").out)
    [alert] = printed["alerts"]
    check_fields(
        {
            "`regressions`, `bisect` and `nightly`": printed,
            "Alert": alert,
            "Finding": alert["findings"][0],
            "Comparison of a finding": alert["findings"][0]["tested"],
            "Notes": results.Notes.__struct_fields__,
            "Note on a series": results.Note.__struct_fields__,
            "Decision": [field.name for field in fields(triage.Entry)],
            "`results.csv`": data._COLUMNS,
        }
    )
    last_run = json.loads((project.results / "reports/generated.jsonl").read_text())
    formats = [results.RESULT_FORMAT, comparisons.FORMAT, comparisons.FORMAT, last_run.pop("format"), triage.FORMAT]
    stored = rows("json.md", "Stored files")
    assert [int(row[1]) for row in stored] == formats and quoted(stored[3][2]) == list(last_run)
    assert f"| The format of the notes, which is {results.NOTES_FORMAT}. |" in (REFERENCE / "json.md").read_text()


def test_states_and_decisions():
    assert names("../tracking/alerts.md", "States") == set(State) - {State.HINT}  # a hint is never shown
    assert names("../tracking/alerts.md", "Record a decision") == set(triage.Decision) - {triage.Decision.NOISY}


def test_json_of_convolutions(convkit_cli):  # noqa: F811
    shape = ["--x", "1x2x4x4", "--w", "2x2x1x1", "--device", "cpu"]
    bench = json.loads(convkit_cli("bench", *shape, "--backend", "torch", "--seconds", "0", "--format", "json").out)
    [case] = bench["cases"]
    model = json.loads(model_report.render({"eager": model_bench.Row("ok", samples=[1])}, {}, TableFormat.JSON))
    check_fields(
        {
            "`workloads`": FIELDS,
            "`bench`": bench,
            "Setup of a bench": bench["setup"],
            "Case of a bench": case.keys() - set(FIELDS),
            "Timing of a backend": case["backends"]["torch"],
            "`bench --model`": model,
            "Timing of a way": model["ways"]["eager"],
            "`profile`": literal_keys("convbench/cli/profile.py", "backends"),
            "Kernel of a profile": literal_keys("convbench/cli/profile.py", "calls"),
            "`tune`": literal_keys("convbench/cli/tune.py", "auto"),
            "`speedups`": literal_keys("convbench/cli/speedups.py", "rows"),
        }
    )
