"""Interrupts and threads leave a frozen model whole, and it holds on to nothing."""

import contextlib
import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from tests.convkit.models.parts import Block, agree, both, layers, network, same, statuses, warm

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@contextlib.contextmanager
def interrupt_at(count):
    """Ctrl-C on entering the `count`th function."""
    counter = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_name not in ("__enter__", "__exit__", "_remove") and next(counter) == count:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("calls_before", [0, 2])
@pytest.mark.parametrize("parent", ["Block", "Sequential"])
def test_an_interrupt_at_any_point_leaves_nothing_behind(parent, calls_before, x):
    torchs = Block() if parent == "Block" else nn.Sequential(*Block().children()).eval()
    for count in itertools.count():
        ours, _ = both(torchs, frozen=True)
        with torch.no_grad():
            for _ in range(calls_before):
                ours(x)
            try:
                with interrupt_at(count * (1 if calls_before else 5)):
                    ours(x)
                break
            except KeyboardInterrupt:  # whose traceback keeps the frames, as an interactive shell does
                for layer, expected in zip(ours.children(), torchs.children(), strict=True):
                    same(layer(x), expected(x))
                agree(ours, torchs, x)
                assert statuses(ours) == ["folded"]
        agree(ours, torchs, x)
    assert count > 20


def test_threads_share_a_model(x):
    ours, torchs = both(nn.Sequential(Block(), *network()).eval(), frozen=True, channels_last=True)

    @torch.inference_mode()
    def check(offset):
        same(ours(x + offset), torchs(x + offset))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(100)))
    finally:
        sys.setswitchinterval(interval)
    assert [layer.reason for layer in layers(ours)] == [None] * 3


def test_nothing_outlives_a_call_or_the_model(x):
    ours, _ = warm(nn.Sequential(Block(), *network()).eval(), x)
    gc.disable()
    try:
        with torch.no_grad():
            y = ours(x := x.clone())
        references = [weakref.ref(value) for value in (x, y, ours[0].conv, ours[0].norm)]
        del x, y
        assert [reference() is None for reference in references] == [True, True, False, False]
        del ours
        assert not any(reference() for reference in references[2:])
    finally:
        gc.enable()
