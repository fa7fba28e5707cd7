"""`convkit calibrate` for a CPU."""

import gzip
import json
from pathlib import Path

import pytest
import torch

from convbench.calibration import cpu_layers, cpu_timings, layers
from convkit.calibration import cpu, store
from tests.fixtures.sandbox import CHECKOUT

SHIPPED_TIMINGS = sorted((CHECKOUT / "timings/cpu").iterdir())


@pytest.mark.slow
def test_refitting_gives_the_shipped_models(convkit_cli):
    fitted = convkit_cli("calibrate", "fit", "--device", "cpu", "--timings", CHECKOUT / "timings", "--models", "new")
    assert fitted.status == 0
    shipped = {path.name: path.read_bytes() for path in store.SHIPPED.glob("cpu-*")}
    assert shipped and {path.name: path.read_bytes() for path in Path("new").iterdir()} == shipped


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs MKLDNN")
def test_one_command_adds_timings_installs_a_model_and_verifies_it(convkit_cli):
    torch.set_num_threads(1)
    path = store.users_folder() / "timings/cpu" / f"{cpu.hardware()}.csv.gz"
    cpu_timings.add(path, earlier := cpu_timings.read(SHIPPED_TIMINGS[0])[:300])
    done = convkit_cli("calibrate", "--device", "cpu", "--seconds", 5, "--format", "json")
    assert done.status == 0 and all(row["torch ÷ auto"] > 0 for row in json.loads(done.out))
    stored = cpu_timings.read(path)
    assert stored[:300] == earlier and len(stored) > 300
    is_installed = (store.users_folder() / f"cpu-{cpu.hardware()}.json").exists()
    assert is_installed != ("so it was removed" in done.err)
    assert not is_installed or cpu.processor() in store.find("cpu", cpu.hardware(), cpu.Model.parse).processors


@pytest.mark.parametrize(("gains", "is_kept"), [((0.9, 1.02), False), ((0.99, 1.05), True), ((), True)])
def test_a_model_that_chooses_worse_than_the_shipped_ones_is_not_kept(convkit_cli, monkeypatch, gains, is_kept):
    path = store.users_folder() / "timings/cpu" / f"{cpu.hardware()}.csv.gz"
    cpu_timings.add(path, cpu_timings.read(SHIPPED_TIMINGS[0])[:300])
    figures = [{"layers": 50, "torch ÷ auto": 1.0}, *({"layers": 50, "uncalibrated ÷ auto": gain} for gain in gains)]
    monkeypatch.setattr("convbench.calibration.cpu.collect", lambda *arguments: path)
    monkeypatch.setattr("convbench.calibration.cpu.verify", lambda *arguments: figures)
    done = convkit_cli("calibrate", "--device", "cpu")
    assert done.status == 0 and path.exists()
    assert (store.users_folder() / f"cpu-{cpu.hardware()}.json").exists() == is_kept
    assert ("4% longer with that model" in done.err) != is_kept


@pytest.mark.slow
def test_a_fit_beats_torch_on_families_that_it_did_not_see(convkit_cli):
    timings = [timing for timing in cpu_timings.read(SHIPPED_TIMINGS[0])[-1500:] if len(timing.seconds) == 1]
    cpu_timings.add(Path("timings/cpu/some.csv.gz"), timings)
    rows = json.loads(
        convkit_cli("calibrate", "check", "--device", "cpu", "--timings", "timings", "--format", "json").out
    )
    assert sum(row["layers"] for row in rows) == len({(timing.problem, timing.threads) for timing in timings})
    assert all(row["best ÷ auto"] <= 1 for row in rows) and max(row["torch ÷ auto"] for row in rows) > 1.03


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no timings"),
        (b"text", "is damaged"),
        (gzip.compress(b"a,b\n1,2\n"), "holds no CPU timings"),
        (gzip.compress(b"a,b\n1,2\n")[:-9], "is damaged"),
        (gzip.compress(b""), "too few timings"),
    ],
    ids=["none", "not gzip", "other columns", "cut short", "empty"],
)
def test_bad_timings_are_named_and_install_nothing(convkit_cli, content, message):
    (folder := Path("timings/cpu")).mkdir(parents=True)
    if content:
        (folder / "some.csv.gz").write_bytes(content)
    done = convkit_cli("calibrate", "fit", "--device", "cpu", "--timings", "timings")
    assert done.status == 2 and message in done.err and str(folder) in done.err
    assert not store.users_folder().exists()


@pytest.mark.parametrize("held_out", [False, True])
def test_collecting_and_verifying_draw_from_different_families(held_out):
    drawn = cpu_layers.draw("seed", 1, ["float32"], held_out=held_out)
    families = {next(drawn).family for _ in range(100)} - {cpu_layers.RANDOM}
    assert {layers.is_held_out(family) for family in families} == {held_out}
