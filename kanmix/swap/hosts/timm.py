"""Rules for timm."""

from typing import Any

from ..rule import SwapRule, keeps_shape

_FUSED = "it has no separate token mixer: "


def _rule(block: str, attribute: str = "attn", axes: Any = "BNC", **options: Any) -> SwapRule:
    return SwapRule(f"timm.models.{block}", attribute, axes, keep=["proj_drop"], **options)


RULES = [
    _rule("vision_transformer.Block"),
    _rule("vision_transformer.ResPostBlock"),
    _rule("vision_transformer_relpos.RelPosBlock", shared=["shared_rel_pos"]),
    _rule("vision_transformer_relpos.ResPostRelPosBlock", shared=["shared_rel_pos"]),
    _rule("eva.EvaBlock", shared=["rope"]),
    _rule("eva.EvaBlockPostNorm", shared=["rope"]),
    _rule("beit.Block", shared=["rel_pos_bias"]),
    _rule("swin_transformer.SwinTransformerBlock", axes="BHWC", method="_attn"),
    _rule("swin_transformer_v2.SwinTransformerV2Block", axes="BHWC", method="_attn"),
    _rule("maxxvit.PartitionAttentionCl", axes="BHWC", method="_partition_attn"),
    _rule("maxxvit.PartitionAttention2d", axes="BCHW", method="_partition_attn"),
    _rule("maxxvit.TransformerBlock2d", axes="BCHW"),
    _rule("pvt_v2.Block", grid_argument="feat_size"),
    _rule("twins.Block", grid_argument="size"),
    _rule("metaformer.MetaFormerBlock", "token_mixer", ["BCHW", "BNC"]),
    _rule("mlp_mixer.MixerBlock", "mlp_tokens", "BCN"),
    _rule("mlp_mixer.ResBlock", "linear_tokens", "BCN"),
    _rule("convnext.ConvNeXtBlock", "conv_dw", "BCHW"),
    _rule("resnet.BasicBlock", "conv2", "BCHW", when=keeps_shape),
    _rule("resnet.Bottleneck", "conv2", "BCHW", when=keeps_shape),
    _rule(
        "vision_transformer.ParallelScalingBlock", "in_proj", refusal=_FUSED + "attention and MLP are fused"
    ),
    _rule(
        "vision_transformer.DiffParallelScalingBlock",
        "in_proj",
        refusal=_FUSED + "attention and MLP are fused",
    ),
    _rule("mlp_mixer.SpatialGatingBlock", "mlp_channels", refusal=_FUSED + "gMLP gates inside its MLP"),
    _rule("vision_transformer.ParallelThingsBlock", "attns", refusal="it sums several attentions"),
    _rule("maxxvit.ParallelPartitionAttention", "attn_block", refusal="two attentions share its channels"),
]
