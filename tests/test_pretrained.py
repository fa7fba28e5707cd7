"""Real models give the same outputs after `convert`."""

import copy

import pytest
import torch

import convkit
from tests.test_conversion import DEVICES, modes, operators

pytestmark = pytest.mark.downloads


def converted_and_not(model, device, mode):
    model = model.to(device).eval()
    return convkit.convert(copy.deepcopy(model), **mode), model


@modes
@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_resnet_50(mode, device):
    from transformers import ResNetForImageClassification

    ours, torchs = converted_and_not(ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), device, mode)
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0)).to(device)
    torch.testing.assert_close(
        ours(images).logits, torchs(images).logits, rtol=0, atol=0.05 if images.is_cuda else 1e-3
    )
    assert sum(isinstance(module, convkit.nn.Conv2d) for module in ours.modules()) == 53
    assert operators(ours, images).count("aten::batch_norm") == (0 if "frozen" in mode else 53)


@modes
@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_whisper_tiny(mode, device):
    from transformers import WhisperForConditionalGeneration

    ours, torchs = converted_and_not(
        WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"), device, mode
    )
    sound = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0)).to(device)
    start = torch.tensor([[torchs.config.decoder_start_token_id]], device=device)
    logits = [model(sound, decoder_input_ids=start).logits for model in (ours, torchs)]
    torch.testing.assert_close(*logits, rtol=0, atol=0.05 if sound.is_cuda else 1e-3)
    assert isinstance(ours.model.encoder.conv2, convkit.nn.Conv1d)
    assert torch.equal(ours.generate(sound, max_new_tokens=4), torchs.generate(sound, max_new_tokens=4))
