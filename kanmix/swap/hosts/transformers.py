"""Rules for Hugging Face transformers."""

from typing import Any

from torch import Tensor, nn

from ..rule import SwapRule, is_a


def is_transformers_model(module: nn.Module) -> bool:
    return is_a(module, "transformers.modeling_utils.PreTrainedModel")


def image_part(host: nn.Module) -> nn.Module:
    """The host, or its image tower if it takes text too: that is made of the same blocks."""
    takes_text = is_transformers_model(host) and host.main_input_name != "pixel_values"
    return getattr(host, "vision_model", host) if takes_text else host


def _swin_windows(
    block: Any, hidden_states: Tensor, input_dimensions: Any, always_partition: bool = False, **_: Any
) -> tuple[Any, int, int]:
    if not always_partition:  # as the block is about to: on a small map, its window shrinks
        block.set_shift_and_window_size(input_dimensions)
    return input_dimensions, block.window_size, block.shift_size


def _rule(model: str, block: str, attribute: str = "attention", **options: Any) -> SwapRule:
    return SwapRule(
        f"transformers.models.{model}.modeling_{model}.{block}", attribute, returns_tuple=True, **options
    )


RULES = [
    _rule("vit", "ViTLayer"),
    _rule("deit", "DeiTLayer"),
    _rule("dinov2", "Dinov2Layer"),
    _rule("dinov2_with_registers", "Dinov2WithRegistersLayer"),
    _rule("dinov3_vit", "DINOv3ViTLayer"),
    SwapRule("transformers.models.dpt.modeling_dpt.DPTViTLayer", "attention", keep=["output.dropout"]),
    _rule("clip", "CLIPEncoderLayer", "self_attn"),
    _rule("siglip", "SiglipEncoderLayer", "self_attn"),
    _rule("swin", "SwinLayer", layout="BHWC", windows=_swin_windows),
    _rule("segformer", "SegformerLayer", grid_argument=("height", "width")),
]
