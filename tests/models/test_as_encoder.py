import pytest
import timm
import torch

import kanmix

SMALL = dict(preset="contrast_small", dims=(8, 8, 16, 16), depths=(1, 1, 1, 1), layer_scale=1.0)


@pytest.mark.parametrize("stride, mixer", [(16, None), (8, None), (8, "Pooling"), (8, "LowRankGlobal")])
def test_a_dilated_model_computes_the_plain_ones_maps_among_others(stride, mixer):
    plain, dilated = (
        timm.create_model("vik_contrast_small", arch=SMALL, mixer=mixer, features_only=True, **more).eval()
        for more in ({}, dict(output_stride=stride))
    )
    dilated.load_state_dict(plain.state_dict())
    images = torch.randn(2, 3, 64, 96)
    assert dilated.feature_info.reduction() == [min(own, stride) for own in (4, 8, 16, 32)]
    for wanted, got in zip(plain(images), dilated(images), strict=True):
        step = got.shape[2] // wanted.shape[2]
        torch.testing.assert_close(got[..., ::step, ::step], wanted, rtol=1e-4, atol=1e-4)
    assert dilated(torch.randn(1, 3, 72, 40))[-1].shape[2:] == (-(-72 // stride), -(-40 // stride))


def test_an_output_stride_that_no_stage_has_is_refused():
    with pytest.raises(kanmix.KanmixError, match="output_stride"):
        timm.create_model("vik_contrast_tiny", output_stride=3)


@pytest.mark.parametrize("decoder", ["Unet", "FPN", "DeepLabV3Plus"])
def test_segmentation_models_pytorch_takes_it(decoder):
    smp = pytest.importorskip("segmentation_models_pytorch")
    model = getattr(smp, decoder)("tu-vik_contrast_small", encoder_weights=None, in_channels=4, classes=3)
    logits = model(torch.randn(2, 4, 32, 64))
    logits.square().mean().backward()
    assert logits.shape == (2, 3, 32, 64)
    assert all(parameter.grad is not None for parameter in model.encoder.parameters())
