import json
import random
import sys
import warnings
from dataclasses import replace

import pytest

from convbench import workloads
from convbench.workloads import Workload, WorkloadError, WorkloadWarning, catalog
from convbench.workloads.problem import Problem
from tests.fixtures.sandbox import CHECKOUT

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
    def load(content, encoding="utf-8", **options):
        path = tmp_path / "cases"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=0)).encode(encoding))
        return workloads.load(path, **options)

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
    "rows commented out": CSV + '# old,1x3x8x8,4x3x3x3\n#"older,1x3x8x8,4x3x3x3\n',
    "brackets": CSV.replace("1x4x8x8", '"torch.Size([1, 4, 8, 8])"').replace("1x0", "(1, 0)").replace("4x2x3", "4×2×3"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("saved", SAVED)
def test_csv_as_people_save_it(load, saved, encoding):
    assert load(SAVED[saved], encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["x×y", "½", "l’été"])
def test_text_that_is_full_of_symbols(load, name, encoding):
    rows = [f"{name}{number},1×3×8×8,4x3x3x3\n" for number in range(10)]
    assert [case.name for case in load("name,x,w\n" + "".join(rows), encoding)] == [f"{name}{n}" for n in range(10)]


def test_a_spreadsheets_total_is_no_case(load):
    with pytest.warns(workloads.WorkloadWarning, match="line 3: the row Total is left out"):
        assert [case.name for case in load("name,N,C,W,K,kernel\na,1,2,8,2,3\nTotal,1,2,8,2,3\n")] == ["a"]


def test_a_file_of_comments_says_so(load):
    with pytest.raises(workloads.WorkloadError, match="only comments"):
        load("# none today\n\n# mb1ic3ih8oc4kh3\n")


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
        ('x,w,name\n1x1x4,1x1x2,"5 inch\n1x1x4,1x1x2,b\n1x1x4,1x1x2,c', "line 2: a quote opens here"),
        ('x,w,name\n1x1x4,1x1x2,"5 inch\n1x1x4,1x1x2,"7 inch\n', "line 2: a quote opens here"),
        ("N,C,H,W,K,S\n1,2,8,8,4,2", "line 1: without an R, S may be the stride"),
        ("N,C,H,W,K,R,S,P,Q\n1,2,8,8,4,3,3,6,6", "line 1: P is the output's size for cuDNN"),
        ("N,C,H,W,K,R,S,D\n1,2,8,8,4,3,3,2", "line 1: without a T, D may be the dilation"),
        ("N,C,H,W,K\n1,2,8,8,3", "line 1: K is the number of filters"),
        ("N,C,H,W,K,R,S\n1,2,8,8,4,3,3\n1,2,,8,4,3,3", "line 3: H is empty"),
        ("log\nMIOpenDriver conv -n 1 -c", "line 2: -c has no value"),
        ("MIOpenDriver conv -n $N", r"line 1: -n \(--batchsize\) must be a whole number"),
        ("MIOpenDriver conv -c 6 -k 8 -g 4", "must both divide"),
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


@pytest.mark.parametrize("transposed", [False, True])
def test_any_benchdnn_padding_gives_the_result_that_it_names(load, transposed):
    r = random.Random(0)
    for _ in range(200):
        size, out, kernel, stride, before = (r.randint(1, most) for most in (9, 9, 5, 3, 3))
        with warnings.catch_warnings(action="ignore"):
            [case] = load(f"ic2iw{size}oc4ow{out}kw{kernel}sw{stride}pw{before - 1}", transposed=transposed)
        p, written = case.problem, case.as_json()
        cropped = sum(case.uneven.padding + case.uneven.padding_end) - 2 * p.padding[0] if case.uneven else 0
        assert p.y == (2, 4, out + cropped * transposed)
        assert (written["x"], written["padding"]) == ((2, 2, size), (before - 1,))
        assert load(workloads.to_json([case])) == [case]


def test_uneven_padding_runs_as_a_model_would_run_it(load):
    [same] = load([CASE | {"w": [6, 4, 4, 3], "padding": "same"}])
    assert (same.problem.x, same.problem.padding, same.problem.y) == ((1, 4, 9, 8), (1, 1), (1, 6, 8, 8))
    [up] = load("ic4ih5oc2oh10kh3sh2ph1", transposed=True)
    assert (up.problem.w, up.problem.output_padding, up.uneven) == ((4, 2, 3, 3), (1, 1), None)
    with pytest.warns(WorkloadWarning, match="line 1: .* give --transposed"):
        load("ic4ih5oc2oh10kh3sh2ph1")
    with pytest.raises(WorkloadError, match="is for benchdnn files"):
        load(CSV, transposed=True)


ASYMMETRIC = Problem((2, 8, 10, 12), (4, 8, 3, 5), (1, 1), (1, 2), (1, 1))
DRIVER = "./bin/MIOpenDriver convfp16 -n 2 -c 8 -H 10 -W 12 -k 4 -y 3 -x 5 -p 1 -q 2 -u 1 -v 1 -l 1 -j 1 -m conv -g 1"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"{DRIVER} -F 1", 1),
        (f"#!/bin/sh\n# {DRIVER} -n 3\n" + DRIVER.replace(" -y", " \\\n  -y") + " 2>&1 | tee -n log", 1),
        (f'{{"time": 1, "message": "{DRIVER}"}}\n{{"time": 2, "message": "{DRIVER}"}}', 2),
        (
            f"[rank0]: MIOpen(HIP): Command [LogCmdFindConvolution] {DRIVER} -F 1 -t 1\nloss 0.3\n"
            + "".join(f"MIOpen(HIP): Command [LogCmdConvolution] {DRIVER} -F {way} -t 1\n" for way in (1, 2, 4) * 3)
            + "MIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnormfp16 -n 2 -c 4",
            3,
        ),
    ],
)
def test_miopen_commands_wherever_they_stand(load, text, count):
    assert load(text) == [Workload("n2-c8-10x12-k4-3x5-s1", replace(ASYMMETRIC, dtype="float16"), count=count)]


def test_miopen_defaults_volumes_and_transposed_layers(load):
    volume = "convbfp16 -n 1 -c 4 --in_d 5 --fil_d 1 --conv_stride_d 2 --spatial_dim 3 --in_layout NDHWC -b 1"
    lines = [volume, "convint8 -n 1", "conv -c 8 -k 6 -g 2 -m trans -u 2 -Y 1", "conv -z same -u 2 -v 2"]
    with pytest.warns(WorkloadWarning, match="line 2: convint8"):
        volume, up, same = (case.problem for case in load("".join(f"MIOpenDriver {line}\n" for line in lines)))
    assert (volume.y, volume.dtype, volume.layout, volume.bias) == ((1, 32, 3, 30, 30), "bfloat16", "channels_last", 1)
    assert (up.w, up.y, same.y) == ((8, 3, 3, 3), (100, 6, 66, 34), (100, 32, 16, 16))


@pytest.mark.parametrize(
    "text",
    [
        "W,H,C,N,K,S,R,pad_w,pad_h\n12,10,8,2,4,5,3,2,1",
        "Layers\n;n;c;h;w;k;y;x;padding\n;2;8;10;12;4;3;5;1x2",
        "W (input - time),H (input),C (channels),N (batch size),K  (number of filters),R (filter width),"
        "S (filter height),pad_h,pad_w,Vertical Stride,Horizontal Stride\n12,10,8,2,4,5,3,1,2,1,1",
        "batch,in_channels,height,width,out_channels,kernel_size,ph,pw\n2,8,10,12,4,3x5,1,2",
    ],
)
def test_a_column_for_each_size(load, text):
    assert [case.problem for case in load(text)] == [ASYMMETRIC]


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
    monkeypatch.setenv("CONVTRACK_BENCH", "transposed")
    assert requested() == {"short", "long"}
    monkeypatch.setenv("CONVTRACK_BENCH", r"transposed\-conv1d-n1-c2016-224-k1026-s256")
    assert requested() == {"short", "long", "huge"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("note", ["first\nsecond", "first\n\n# second", 'the ""stem""\nof 2 models'])
def test_a_quoted_cell_may_have_line_breaks(load, note):
    first, second = load(f'origin,x,w\n"{note}" ,1x1x4,1x1x2\nb,1x1x5,1x1x2\n')
    assert (first.origin, second.problem.x) == (note.replace('""', '"'), (1, 1, 5))


def test_a_quoted_line_that_looks_like_a_case_is_named(load):
    with pytest.warns(WorkloadWarning, match="line 2: a quoted cell holds a line that looks like a case"):
        assert len(load('x,w,origin\n1x1x4,1x1x2,"5 inch\n1x1x4,1x1x2,7 inch"\n')) == 1


def test_whole_numbers_in_scientific_notation(load):
    [case] = load("N,C,H,W,K,R,S,bias\n2E+00,1.6e1,8.00E+00,8.000000000000000000e+00,4,3,3,1.0e+00\n")
    assert (case.problem.x, case.problem.bias) == ((2, 16, 8, 8), True)
    with pytest.raises(WorkloadError, match="N must be a whole number"):
        load("N,C,H,W,K,R,S\n2.5E+00,16,8,8,4,3,3\n")


@pytest.mark.parametrize("cell", ["1.02E+03", "#REF!", "#N/A"])
def test_a_size_that_a_spreadsheet_rounded_or_lost_is_refused(load, cell):
    with pytest.raises(WorkloadError, match="line 3: N must be a whole number in plain digits"):
        load(f"N,C,H,W,K,R,S\n2,16,8,8,4,3,3\n{cell},16,8,8,4,3,3\n")


@pytest.mark.parametrize("text", ["x,w{}\n1x1x4,1x1x2\n", "x,w\n1x1x4,1x1x2{}\n"])
def test_endless_columns_are_refused(load, text):
    with pytest.raises(WorkloadError, match="over 16,384 columns"):
        load(text.format("," * 20_000))


def test_a_machine_without_cutlass_skips_its_series_and_blames_no_commit(tmp_path, monkeypatch):
    spec = catalog.Spec("gpu", "a", "cutlass", workloads.parse_problem({"x": [1, 8, 4, 4], "w": [8, 8, 3, 3]}))
    (nvcc := tmp_path / "bin/nvcc").parent.mkdir()
    nvcc.touch()
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("CUTLASS_PATH", str(tmp_path))
    assert spec.skip_reason is None
    monkeypatch.delenv("CUTLASS_PATH")
    monkeypatch.setitem(sys.modules, "cutlass_library", None)
    assert "cutlass" in spec.skip_reason
