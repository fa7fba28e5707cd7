import json

import pytest

from convkit.measure import workloads
from convkit.problem import Problem

CASE = {"name": "a", "x": [1, 4, 8, 8], "w": [6, 4, 3, 3]}


def load(tmp_path, cases, encoding="utf-8"):
    path = tmp_path / "cases.json"
    path.write_text(json.dumps(cases), encoding=encoding)
    return workloads.load(path)


@pytest.mark.parametrize(("suite", "count"), [("cpu_mkldnn_vs_thnn", 30), ("gpu_models", 29), ("gpu_large", 8)])
def test_built_in_suites(suite, count):
    assert len(workloads.load(suite)) == count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fields_left_out_take_torchs_defaults(tmp_path, encoding):
    [case] = load(tmp_path, [CASE | {"stride": 2}], encoding)
    assert case.problem == Problem((1, 4, 8, 8), (6, 4, 3, 3), (2, 2), (0, 0), (1, 1))
    assert case.problem.y == (1, 6, 3, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"strides": 2}, "unknown field strides"),
        ({"x": "1x4x8x8"}, "x must be a list of whole numbers"),
        ({"w": [6, 5, 3, 3]}, "x has 4 channels"),
        ({"w": [6, 4, 9, 9]}, "larger than the padded input"),
        ({"stride": 0}, "stride"),
        ({"bias": "no"}, "bias must be true or false"),
        ({"dtype": "int4"}, "dtype int4"),
    ],
)
def test_a_bad_case_is_named_with_its_cause(tmp_path, change, cause):
    with pytest.raises(workloads.WorkloadError, match=rf"case 2 \(b\): .*{cause}"):
        load(tmp_path, [CASE, CASE | {"name": "b"} | change])


def test_names_are_unique(tmp_path):
    with pytest.raises(workloads.WorkloadError, match="2 cases are named a"):
        load(tmp_path, [CASE, CASE])


def test_a_missing_file_lists_the_suites():
    with pytest.raises(workloads.WorkloadError, match="gpu_models"):
        workloads.load("gpu-model")
