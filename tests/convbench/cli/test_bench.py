"""`convkit bench`, `profile`, `tune` and `workloads`, as a user without a checkout runs them."""

import csv
import json
from pathlib import Path

import pytest
import torch

import convkit
from convkit import dispatch

SHAPE = ("--x", "1x8x9x9", "--w", "(8, 8, 3, 3)", "--bias", "--device", "cpu")
LAYERS = "name;x;w;count\n=1+1|<b>;1x8x9x9;8x8x3x3;5\nvast;4096x4096x9999x9999;8x4096x1x1;1\nlast;1x2x9;2x2x3;2\n"
KERNELS = """
import time
import torch.nn.functional as F

def slow(input, weight, bias, stride, padding, dilation, groups):
    time.sleep(0.02)
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)

def wrong(input, weight, bias, *options):
    input.data.mul_(2)
    return F.conv2d(input, weight, bias, *options)

def broken(*arguments):
    raise KeyError("no such tile")
"""


def test_totals_are_weighted_and_a_case_too_large_costs_only_itself(convkit_cli):
    Path("layers.csv").write_text(LAYERS)
    done = convkit_cli("bench", "--workloads", "layers.csv", "--device", "cpu", "--seconds", 0, "--format", "json")
    report = json.loads(done.out)
    assert done.status == 2 and "vast is not run: it needs about" in done.err
    first, vast, last = (case["backends"]["thnn"] for case in report["cases"])
    assert vast["status"] == "not run" and first["error"] < 1e-5
    assert report["totals"]["thnn"] == pytest.approx(5 * first["seconds"] + 2 * last["seconds"])
    assert first["tflops"] == pytest.approx(2 * 8 * 49 * 72 / first["seconds"] / 1e12)


def test_names_stay_text_in_every_format(convkit_cli):
    Path("layers.csv").write_text(LAYERS)
    options = ("bench", "--workloads", "layers.csv", "--bench", "b>", "--device", "cpu", "--seconds", 0, "--format")
    [row] = csv.DictReader(convkit_cli(*options, "csv").out.splitlines())
    assert row["name"] == "'=1+1|<b>" and float(row["mkldnn seconds"]) > 0
    assert r"| =1+1\|\<b\> | 5 |" in convkit_cli(*options, "markdown").out
    assert convkit_cli(*options, "text", "--plot", "plot.svg").status == 0
    assert "=1+1|&lt;b&gt;" in Path("plot.svg").read_text()


def test_anyones_kernel_is_checked_and_measured_beside_ours(convkit_cli):
    Path("my_kernels.py").write_text(KERNELS)
    names = "my_kernels:wrong,my_kernels:slow,my_kernels:broken,thnn"
    done = convkit_cli("bench", *SHAPE, "--backend", names, "--backward", "--threads", 1, "--format", "json")
    [case] = json.loads(done.out)["cases"]
    assert done.status == 1
    assert [cell["status"] for cell in case["backends"].values()] == ["wrong", "ok", "failed", "ok"]
    assert case["backends"]["my_kernels:wrong"]["seconds"] is None
    assert case["backends"]["my_kernels:slow"]["seconds"] >= 0.02


def test_without_arguments_the_cpu_gets_mkldnn_against_thnn(convkit_cli):
    done = convkit_cli("bench", "--device", "cpu", "--bench", "c512-4x4", "--format", "markdown")
    header, _, row = (line for line in done.out.splitlines() if line.startswith("|"))
    assert header.endswith("| groups | mkldnn | thnn | mkldnn is | results agree | torch picks | torch |")
    assert row.startswith("| 1×512×4×4 | 512×512×3×3 | 1 | 1 | 1 |") and "| yes | thnn |" in row


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--x", "1x2x3"), "w is missing"),
        ((*SHAPE, "--dtype", "int8"), "dtype must be"),
        ((*SHAPE, "--workloads", "gpu_large"), "not both"),
        ((*SHAPE, "--backend", "cudnn"), "not available"),
        ((*SHAPE, "--backend", "nowhere:conv"), "cannot be imported"),
        ((*SHAPE, "--plot", "plot.doc"), "must end in"),
        (("--device", "tpu"), "must be cpu"),
        (("--bench", "nothing"), "no case of"),
    ],
)
def test_bad_options_get_one_line(convkit_cli, options, cause):
    done = convkit_cli("bench", *options)
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert cause in done.err


def test_profile_shows_each_backends_kernels_and_writes_one_trace(convkit_cli):
    done = convkit_cli("profile", *SHAPE, "--repeat", 3, "--trace", "trace.json")
    assert "aten::mkldnn_convolution" in done.out.partition("thnn, 3 calls")[0]
    names = [event.get("name") for event in json.loads(Path("trace.json").read_text())["traceEvents"]]
    assert names.count("aten::mkldnn_convolution") == names.count("aten::_slow_conv2d_forward") == 3
    assert "name one case" in convkit_cli("profile", "--bench", "3x3").err


@pytest.mark.parametrize(("winner", "operator"), [("mkldnn", "mkldnn_convolution"), ("thnn", "_slow_conv2d_forward")])
def test_auto_follows_tuning_on_the_cpu(convkit_cli, winner, operator):
    assert convkit_cli("tune", *SHAPE).status == 0
    [path] = Path("cache").rglob("*.json")
    stored = json.loads(path.read_text())
    assert stored["seconds"].keys() == {"torch", "mkldnn", "thnn"}
    path.write_text(json.dumps(stored | {"seconds": dict.fromkeys(stored["seconds"], 1.0) | {winner: 0.5}}))
    dispatch.forget()
    with torch.autograd.profiler.profile() as profiler:
        convkit.conv2d(torch.ones(1, 8, 9, 9), torch.ones(8, 8, 3, 3), torch.ones(8))
    dispatch.forget()
    names = [event.name for event in profiler.function_events]
    assert f"aten::{operator}" in names and "aten::conv2d" not in names


@pytest.mark.parametrize("form", ["json", "csv"])
def test_workloads_prints_a_file_that_reads_the_same(convkit_cli, form):
    Path("again").write_text(convkit_cli("workloads", "reported_slow", "--format", form).out)
    assert convkit_cli("workloads", "again").out == convkit_cli("workloads", "reported_slow").out != ""


def test_names_and_uneven_padding_come_back_from_csv(convkit_cli):
    names = ["-rf", "=a", "'=a", "#1", "it's"]
    cases = [{"name": name, "x": [1, 2, 9], "w": [2, 2, 3], "padding": 1, "padding_end": -1} for name in names]
    Path("cases.json").write_text(json.dumps(cases))
    Path("again").write_text(convkit_cli("workloads", "cases.json", "--format", "csv").out)
    again = json.loads(convkit_cli("workloads", "again", "--format", "json").out)
    assert [(case["name"], case["x"], case["padding_end"]) for case in again] == [(n, [1, 2, 9], [-1]) for n in names]


@pytest.mark.gpu
def test_bench_and_profile_on_the_gpu(convkit_cli):
    options = ("--backend", "triton,cudnn", "--format", "json")
    [case] = json.loads(convkit_cli("bench", "--bench", "^resnet-3x3", "--backward", *options).out)["cases"]
    assert [cell["status"] for cell in case["backends"].values()] == ["ok", "ok"]
    kernels = json.loads(convkit_cli("profile", "profile-3x3-tf32", *options).out)["backends"]
    assert kernels["triton"][0]["calls"] == 1 and kernels["cudnn"][0]["seconds"] > 0
