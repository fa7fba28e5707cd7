from convtrack.measure.blame import culprits


def turn(parse=1.0, sleep=0.0, other=5.0):
    return [
        ["/env/lib/python3.11/site-packages/dep/text.py", 3, "parse", 2, parse, parse],
        ["/usr/lib/python3.11/json/encoder.py", 9, "encode", 1, other, other],
        *([["~", 0, "<built-in method time.sleep>", 1, sleep, sleep]] if sleep else []),
    ]


def named(old, new, ratio):
    return [(each.name, each.share, each.calls) for each in culprits(None, old, new, ratio, seconds=6)]


def test_a_dependencys_function_is_named_whatever_one_disturbed_turn_shows():
    assert named([turn()] * 3, [turn(4), turn(4, other=50), turn(4)], 1.5) == [("dep/text.py: parse", 1, (2, 2))]
    assert named([turn(4)], [turn()], 0.67) == [("dep/text.py: parse", 1, (2, 2))]


def test_what_only_a_rare_call_does_is_named():
    assert named([turn()] * 4, [turn()] * 3 + [turn(sleep=24)], 2) == [("time.sleep", 1, (0, 0.25))]


def test_a_compiled_function_without_a_name_goes_by_its_module():
    nameless = ["~", 0, "<built-in method torch._ops.aten.>", 1, 3, 3]
    assert named([turn()], [[*turn(), nameless]], 1.5) == [("torch._ops.aten", 1, (0, 1))]


def test_nothing_is_named_for_profiles_that_show_only_noise():
    assert named([turn()], [turn(other=5.2)], 1.5) == []


def test_between_environments_a_function_that_only_the_slower_one_runs_answers_for_what_it_calls():
    crawl = ["/env/site-packages/dep/text.py", 20, "crawl", 8, 0.1, 3.1]
    assert named([turn()], [[*turn(4), crawl]], 1.5)[0] == ("dep/text.py: crawl", 1, (0, 8))
    renamed = ["/env/site-packages/dep/text.py", 30, "run", 1, 0, 9]
    assert named([turn()], [[*turn(4), renamed]], 1.5) == [("dep/text.py: parse", 1, (2, 2))]


def test_the_noise_of_other_functions_is_not_named_where_changed_code_has_taken_the_time():
    crawl = ["/env/site-packages/dep/text.py", 20, "crawl", 8, 3, 3]
    assert [name for name, *_ in named([turn()], [[*turn(2.5), crawl]], 1.5)] == ["dep/text.py: crawl"]
