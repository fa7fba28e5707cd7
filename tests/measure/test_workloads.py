import json

import pytest

from convtrack.conv import catalog, workloads
from convtrack.conv.problem import Problem
from convtrack.conv.workloads import Workload, WorkloadError, WorkloadWarning
from evaluation.sandbox import CHECKOUT

CASE = {"name": "a", "x": [1, 4, 8, 8], "w": [6, 4, 3, 3]}
EXPECTED = [
    Workload("größe", Problem((1, 4, 8, 8), (6, 4, 3, 3), (2, 2), (1, 0), (1, 1), 1, "float16", True), count=3),
    Workload("b", Problem((2, 2, 9), (4, 2, 3), (1,), (0,), (1,), layout="channels_last")),
]
CSV = """name,x,w,stride,padding,dtype,bias,layout,count
größe,1x4x8x8,6x4x3x3,2,1x0,float16,true,,3
b,2x2x9,4x2x3,,,,,channels_last,
"""


@pytest.fixture
def load(tmp_path):
    def load(content, encoding="utf-8"):
        path = tmp_path / "cases"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=0)).encode(encoding))
        return workloads.load(path)

    return load


def test_built_in_suites():
    counts = {suite: len(workloads.load(suite)) for suite in workloads.suites()}
    expected = {"cpu_mkldnn_vs_thnn": 30, "gpu_models": 29, "gpu_large": 8, "operators": 50, "reported_slow": 5}
    assert expected.items() <= counts.items()


@pytest.mark.parametrize("suite", workloads.suites())
def test_what_is_written_reads_back(load, suite):
    assert load(workloads.to_json(workloads.load(suite))) == workloads.load(suite)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fields_left_out_take_torchs_defaults(load, encoding):
    [case] = load([CASE | {"stride": 2}], encoding)
    assert case.problem == Problem((1, 4, 8, 8), (6, 4, 3, 3), (2, 2), (0, 0), (1, 1))
    assert case.problem.y == (1, 6, 3, 3)


SAVED = {
    "clean": CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CSV.replace(",", ";").replace("1x0", "1,0"),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", " , "),
    "letter case": CSV.upper().replace("GRÖSSE", "größe").replace("\nB,", "\nb,"),
    "title and blank rows": "My layers, v2\n,,\n" + CSV.replace("\n", "\n\n,,,\n") + "# the end\n",
    "two files joined": CSV.replace("\nb,", f"\n{CSV.splitlines()[0]}\nb,"),
    "other words": CSV.replace("float16,true", "Half,yes").replace("channels_last", "NHWC").replace(",3\n", ",3.0\n"),
    "brackets": CSV.replace("1x4x8x8", '"torch.Size([1, 4, 8, 8])"').replace("1x0", "(1, 0)").replace("4x2x3", "4×2×3"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("saved", SAVED)
def test_csv_as_people_save_it(load, saved, encoding):
    assert load(SAVED[saved], encoding) == EXPECTED


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"strides": 2}, "did you mean stride"),
        ({"x": "1x4x1,024x8"}, "x must be whole numbers"),
        ({"x": [1, 4, 8.5, 8]}, "x must be whole numbers"),
        ({"w": None}, "w is missing"),
        ({"w": [6, 5, 3, 3]}, "x has 4 channels"),
        ({"w": [6, 4, 9, 9]}, "larger than the padded input"),
        ({"stride": 0}, "stride"),
        ({"bias": "perhaps"}, "bias must be true or false"),
        ({"dtype": "int4"}, "dtype must be float16"),
        ({"count": "1.000"}, "count must be a whole number"),
        ({"output_padding": 1}, "only a transposed"),
        ({"padding": "same", "stride": 2}, "needs a plain convolution"),
        ({"name": "a"}, "already used on line 2"),
    ],
)
def test_a_bad_case_is_named_with_its_line_and_cause(load, change, cause):
    with pytest.raises(WorkloadError, match=f"line 4: .*{cause}"):
        load(f"[\n{json.dumps(CASE)},\n\n{json.dumps(CASE | {'name': 'b'} | change)}]")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("x,w\n", "no cases"),
        ("input,weight\n1x1x4,1x1x2", "header that names x and w"),
        ("x,w\n\n1,1,4,1,1,2", "line 3: it has 6 cells"),
        ("x,w,X\n1x1x4,1x1x2,1x1x5", "line 1: two columns are named x"),
        ("1x1x4,1x1x2\nx,w\n1x1x4,1x1x2", "line 1: this looks like a case"),
        ('[{"x": [1, 1, 4],\n"w": [1, 1, 2]', "line 2: this is not JSON"),
        ('[{"x": [1, 1, 4], "w": [1, 1, 2], "X": [1, 1, 5]}]', "line 1: x is given twice"),
        ("[1, 2]", "one object for each case"),
        ("# shapes\nic3ih224oc8oh112kh3sh2", "line 2: oh112 needs a padding of 0 before the input and 1 after"),
        ("ic3ih8oc8kh3\nic3ih8oc8", "line 2: kh must be given"),
        ("ic3id4ih8oc8kd1kh3", "line 1: it must give"),
        ("g2ic3ih8oc8kh3", "ic3 does not divide"),
        ("--batch=more\nic3ih8oc8kh3", "line 1: --batch=more is an option"),
    ],
)
def test_a_bad_file_says_why(load, text, cause):
    with pytest.raises(WorkloadError, match=cause):
        load(text)


def test_a_column_of_ones_own_is_left_out_aloud(load):
    with pytest.warns(WorkloadWarning, match="line 2: remark is no field"):
        assert len(load("x,w,remark\n1x1x4,1x1x2,slow")) == 1


def test_benchdnn_defaults_and_deduced_sizes(load):
    square, cube, line, again = load(
        '# a comment\nic8ih10oc4oh5kh3sh2ph1n"net:a*3"  # another\n\n'
        "g2mb1_ic4id6oc6od6kd3dd1 mb3ic2iw9oc2kw2sw3nb\n"
        'ic1ih4iw6oc1kh1kw3pw1n"b"\n'
    )
    assert square == Workload("net:a", Problem((2, 8, 10, 10), (4, 8, 3, 3), (2, 2), (1, 1), (1, 1)), count=3)
    assert cube.problem == Problem((1, 4, 6, 6, 6), (6, 2, 3, 3, 3), (1, 1, 1), (2, 2, 2), (2, 2, 2), groups=2)
    assert (line.problem.y, again.problem.y, again.name) == ((3, 2, 3), (2, 1, 4, 6), "b (line 5)")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: " " * 20_000_001, "over 20 MB"),
        (lambda: "x,w\n" + "not,read\n" * 100_001, "over 100,000 cases"),
        (lambda: "[" + "{}," * 100_000 + "{}]", "over 100,000 cases"),
        (lambda: "ic1iw1\n" * 100_001, "over 100,000 cases"),
    ],
)
def test_limits_are_met_before_any_case_is_parsed(load, text, cause):
    with pytest.raises(WorkloadError, match=cause):
        load(text())


def test_a_missing_file_lists_the_suites():
    with pytest.raises(WorkloadError, match="gpu_models"):
        workloads.load("gpu-model")


def test_long_cases_run_on_request_and_huge_ones_by_name(monkeypatch):
    def requested():
        return {
            tag
            for s in catalog.tracked(CHECKOUT).values()
            if s.group == "operators" and not s.skip_reason
            for tag in s.tags
        }

    monkeypatch.setenv("CONVKIT_INCLUDE", "")
    assert requested() == {"short"}
    monkeypatch.setenv("CONVKIT_INCLUDE", "long")
    catalog.request_by_name(["transposed"], CHECKOUT)
    assert requested() == {"short", "long"}
    catalog.request_by_name([r"transposed\-conv1d-n1-c2016-224-k1026-s256"], CHECKOUT)
    assert requested() == {"short", "long", "huge"}
