import pytest

from tests.fixtures.toy import ForkedToy

NOTING = """
def timeraw_noting():
    return "pass", "print(id(bytes(300)) % 4096, file=open({path!r}, 'a'))"
timeraw_noting.repeat, timeraw_noting.warmup_time = 1, 0
"""


@pytest.mark.slow
def test_the_interpreters_of_a_timeraw_benchmark_have_their_heaps_laid_out_differently(tmp_path):
    path = tmp_path / "places"
    toy = ForkedToy(tmp_path / "project", NOTING.format(path=str(path)))
    toy.commit()
    [verdict] = toy.json("check", "HEAD~1", "HEAD", "--threshold", "300%", PYTHONHASHSEED="1")["verdicts"]
    assert verdict["pairs"] >= 2 and len(set(path.read_text().split())) > 3
