"""Rules for torchvision."""

from ..rule import SwapRule

RULES = [
    SwapRule("torchvision.models.vision_transformer.EncoderBlock", "self_attention", returns_tuple=True),
    SwapRule("torchvision.models.swin_transformer.SwinTransformerBlock", "attn", "BHWC"),
]
