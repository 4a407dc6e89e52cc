"""Rules for torchvision."""

from ..rule import SwapRule, keeps_shape

RULES = [
    SwapRule("torchvision.models.vision_transformer.EncoderBlock", "self_attention", returns_tuple=True),
    SwapRule("torchvision.models.swin_transformer.SwinTransformerBlock", "attn", "BHWC"),
    SwapRule("torchvision.models.convnext.CNBlock", "block.0", "BCHW"),
    SwapRule("torchvision.models.resnet.BasicBlock", "conv2", "BCHW"),
    SwapRule("torchvision.models.resnet.Bottleneck", "conv2", "BCHW", when=keeps_shape),
]
