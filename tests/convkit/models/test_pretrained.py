"""Real models give the same outputs after `convert`. Those whose checkpoints are not loaded get random weights."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import convkit
from tests.convkit.models.parts import both, devices, layers, modes, network, operators, same, statuses, warm

pytestmark = pytest.mark.downloads


def randomized(model):
    """With weights that keep activations near 1, and statistics that are not the initial ones."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor, middle in zip(module.state_dict().values(), (1, 0, 0, 1), strict=False):
                nn.init.uniform_(tensor, middle - 0.3, middle + 0.3)
        elif isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return model


def build(name):
    """The model, its input's shape, and how many convolutions and batch norms it has."""
    import diffusers
    import transformers as t

    if name == "resnet-50":
        return t.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), (2, 3, 224, 224), 53, 53
    if name == "mobilenet-v2":
        return randomized(t.MobileNetV2Model(t.MobileNetV2Config())), (2, 3, 96, 96), 52, 52
    if name == "efficientnet-b0":
        config = t.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
        return randomized(t.EfficientNetModel(config)), (2, 3, 96, 96), 81, 49
    if name == "wav2vec2":
        return t.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"), (1, 8000), 8, 0
    if name == "encodec":
        model = t.EncodecModel(t.EncodecConfig())  # without its quantizer, where a rounding error can pick another code
        return nn.Sequential(model.encoder, model.decoder), (1, 1, 4800), 36, 0
    if name == "wan":
        return diffusers.AutoencoderKLWan(base_dim=16, num_res_blocks=1), (1, 3, 5, 32, 32), 55, 0
    small = {"block_out_channels": (16,) * 4, "layers_per_block": 1, "norm_num_groups": 2}
    return diffusers.AutoencoderKLCogVideoX(**small), (1, 3, 9, 32, 32), 84, 0


def first(result):
    return tree_leaves(result)[0]


@modes
@devices
@pytest.mark.parametrize(
    "name", ["resnet-50", "mobilenet-v2", "efficientnet-b0", "wav2vec2", "encodec", "wan", "cogvideox"]
)
@torch.no_grad()
def test_every_convolution_runs_on_convkit_and_every_norm_is_folded(name, mode, device):
    model, shape, convolutions, norms = build(name)
    ours, torchs = both(model.to(device).eval(), **mode)
    x = torch.randn(shape, device=device)
    expected = first(torchs(x))
    assert expected.std() > 1e-3
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            same(first(ours(x)), expected)
    assert sum(layer.backend is not None for layer in layers(ours)) == len(layers(ours)) == convolutions
    folded = norms if "frozen" in mode else 0
    assert (statuses(ours).count("folded"), operators(ours, x).count("aten::batch_norm")) == (folded, norms - folded)
    same(first(copy.deepcopy(ours)(x)), expected)
    same(first(convkit.revert(ours)(x)), expected)


@modes
@devices
@torch.no_grad()
def test_whisper_tiny(mode, device):
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    ours, torchs = both(model.to(device).eval(), **mode)
    sound = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0)).to(device)
    start = torch.tensor([[torchs.config.decoder_start_token_id]], device=device)
    logits = [model(sound, decoder_input_ids=start).logits for model in (ours, torchs)]
    torch.testing.assert_close(*logits, rtol=0, atol=0.05 if sound.is_cuda else 1e-3)
    assert isinstance(ours.model.encoder.conv2, convkit.nn.Conv1d)
    assert torch.equal(ours.generate(sound, max_new_tokens=4), torchs.generate(sound, max_new_tokens=4))


@pytest.mark.parametrize("dynamo", [True, False])
@torch.no_grad()
def test_onnx_export(dynamo, x, tmp_path):
    import onnxruntime

    ours, torchs = warm(network(), x)
    torch.onnx.export(ours, (x,), path := str(tmp_path / "model.onnx"), input_names=["x"], dynamo=dynamo)
    [y] = onnxruntime.InferenceSession(path).run(None, {"x": (x + 1).numpy()})
    same(torch.from_numpy(y), torchs(x + 1))
