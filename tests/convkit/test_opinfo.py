"""torch's own samples and error cases for its convolutions, on every backend."""

import pytest
import torch

import convkit

pytest.importorskip("expecttest")

with torch.backends.__allow_nonbracketed_mutation():  # the import would lock torch's flags for every later test
    from torch.testing._internal.common_methods_invocations import op_db

NAMES = [f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)]
OPS = {name: next(op for op in op_db if op.name == f"nn.functional.{name}") for name in NAMES}

pytestmark = pytest.mark.filterwarnings("ignore:Using padding")


@pytest.mark.parametrize("name", NAMES)
def test_samples_and_their_gradients(place, name):
    op, ours = OPS[name], getattr(convkit, name)
    ran = 0
    for sample in op.sample_inputs(place.device, torch.float32, requires_grad=True):
        leaves = [t for t in (sample.input, *sample.args) if isinstance(t, torch.Tensor)]
        expected = op(sample.input, *sample.args, **sample.kwargs)
        if place.interpreted and (ran == 5 or expected.numel() > 500):
            continue  # minutes in the interpreter; a GPU runs them all
        try:
            y = ours(sample.input, *sample.args, **sample.kwargs, backend=place.backend)
        except convkit.UnsupportedError as error:
            assert place.backend in ("mkldnn", "cudnn") and "below the stride" in str(error)
            continue
        dy = torch.randn_like(expected)
        pairs = zip(
            (y, *torch.autograd.grad(y, leaves, dy)),
            (expected, *torch.autograd.grad(expected, leaves, dy)),
            strict=True,
        )
        for found, wanted in pairs:
            scale = wanted.abs().max().item() if wanted.numel() else 0
            torch.testing.assert_close(found, wanted, rtol=0, atol=scale * (4e-3 if y.is_cuda else 1e-5))
        ran += 1
    assert ran >= 2


@pytest.mark.parametrize("name", [name for name in NAMES if OPS[name].error_inputs_func])
@pytest.mark.slow
def test_error_cases(place, name):
    for case in OPS[name].error_inputs(place.device):
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex) as raised:
            getattr(convkit, name)(sample.input, *sample.args, **sample.kwargs, backend=place.backend)
        assert raised.type is not convkit.UnsupportedError
