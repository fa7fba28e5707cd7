from convtrack.measure.interleave import interleave


def test_the_order_reverses_each_turn():
    ran = []

    def sampler(name):
        return lambda: ran.append(name) or len(ran)

    assert interleave([sampler("a"), sampler("b")], 3) == [[1, 4, 5], [2, 3, 6]]
    assert "".join(ran) == "abbaab"


def test_the_least_number_of_turns_is_taken_when_time_is_up():
    assert interleave([lambda: 1.0], 100, seconds=-1, least=4) == [[1.0] * 4]
