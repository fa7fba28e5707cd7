"""Inference on one CPU thread: eager torch, `convert`, Inductor, our compiler backend and OpenVINO, which it needs."""

import json
from functools import partial
from statistics import median

import torch
import typer

import convkit
from convbench import models
from convbench.models.compiled import CompiledModel
from convbench.timing import accuracy, memory
from convbench.timing.harness import race
from convbench.timing.references import Convolution, inferring
from convbench.workloads.catalog import compiled_models


def _openvino(model: torch.nn.Module, x: torch.Tensor) -> Convolution:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    compiled = openvino.compile_model(openvino.convert_model(model, example_input=x, input=[x.shape]), "CPU", settings)
    given = x.contiguous().numpy()
    return lambda *_: torch.from_numpy(compiled(given)[0])


def main(batch: int = 1) -> None:
    """Prints a line of JSON for each model, with each side's milliseconds."""
    torch.set_num_threads(1)
    memory.keep_freed_memory()
    for spec in (s for s in compiled_models() if s.device == "cpu" and s.problem.x[0] == batch):
        compiled = CompiledModel(spec)
        subject, model = compiled.subject, compiled.model
        frozen = convkit.convert(models.twin(model), frozen=True, channels_last=True)
        calls = {"eager": inferring(model), "frozen": inferring(frozen), "openvino": _openvino(model, subject.inputs.x)}
        check = partial(accuracy.require_close, expected=calls["eager"](*subject.inputs))
        sides = {backend: compiled.prepare(backend) for backend in ("inductor", "convkit")}
        for name, call in calls.items():
            sides[name] = subject.prepare(call, check, warm_ups=2)
        times = {name: round(1e3 * median(samples), 2) for name, samples in race(sides, 100, 30).items()}
        print(json.dumps({"case": spec.case, **times}), flush=True)


if __name__ == "__main__":
    typer.run(main)
