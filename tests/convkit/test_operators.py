"""convkit under torch's other machinery: the compiler, inference mode and meta tensors."""

import pytest
import torch
import torch.nn.functional as F

import convkit


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.slow
def test_opcheck(place, transposed, layout):
    x, w = (place.randn(*shape).contiguous(memory_format=layout) for shape in [(2, 4, 5, 5), (4, 4, 3, 1)])
    tensors = [tensor.requires_grad_() for tensor in (x, w, place.randn(4))]
    options = ([2, 1], [1, 0], [1, 1], transposed, [int(transposed), 0], 1, place.backend)
    report = torch.library.opcheck(torch.ops.convkit.convolution.default, (*tensors, *options))
    dy = torch.ops.convkit.convolution(*tensors, *options).detach()
    arguments = (dy, x.detach(), w.detach(), *options, [True, True, False])
    report |= torch.library.opcheck(torch.ops.convkit.convolution_backward.default, arguments)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore:Using padding")
def test_a_full_graph_compiles_forward_and_backward_for_any_size(place):
    torch.compiler.reset()
    w, bias = place.randn(4, 4, 2).requires_grad_(), place.randn(4).requires_grad_()

    def network(library, x, **backend):
        y = library.conv1d(x, w, bias, padding="same", **backend).tanh()
        return library.conv_transpose1d(y[0], w, stride=2, output_padding=1, **backend)

    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for length in (6, 9, 12):
        x = place.randn(2, 4, length).requires_grad_()
        results = compiled(convkit, x, backend=place.backend), network(F, x)
        ours, torchs = ((y, *torch.autograd.grad(y.sum(), (x, w, bias))) for y in results)
        torch.testing.assert_close(ours, torchs, rtol=2e-2, atol=0.1 if x.is_cuda else 1e-4)


def test_inference_mode(place):
    w = place.randn(8, 4, 3, 3).requires_grad_()
    with torch.inference_mode():
        place.assert_as_torch(place.randn(1, 4, 6, 6), w)
    place.conv(place.randn(1, 4, 6, 6), w).sum().backward()
    assert w.grad.shape == w.shape


@pytest.mark.parametrize("backend", ["auto", "triton", "thnn"])
def test_meta_tensors_give_shapes(backend):
    x, w = torch.empty(2, 4, 7, device="meta", requires_grad=True), torch.empty(4, 3, 3, device="meta")
    y = convkit.conv_transpose1d(x, w, stride=2, backend=backend)
    assert (y.shape, y.device.type, y.requires_grad) == ((2, 3, 15), "meta", True)


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph():
    x, w = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in [(2, 32, 9, 9), (48, 32, 3, 3)])

    def step(convolution, **backend):
        leaves = [tensor.detach().requires_grad_() for tensor in (x, w)]
        return torch.autograd.grad(convolution(*leaves, stride=2, **backend).square().mean(), leaves)

    graph = torch.cuda.CUDAGraph()
    step(F.conv2d)
    with torch.cuda.graph(graph):
        gradients = step(convkit.conv2d, backend="triton")
    x.normal_()
    graph.replay()
    torch.testing.assert_close(gradients, step(F.conv2d), rtol=1e-2, atol=2e-3)
