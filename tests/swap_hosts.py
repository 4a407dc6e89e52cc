"""Small members of every host family, built by the real libraries."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping

import pytest
import timm
import torch
from mmengine.registry import DefaultScope
from timm.models import maxxvit
from timm.models.metaformer import Attention, MetaFormer, Pooling, SepConv
from timm.models.mlp_mixer import MixerBlock, ResBlock
from torchvision import models

import kanmix

MIXER = dict(type="MultiPatchRBFKAN", patch=dict(patch_size=2), global_map=dict(rank=4))
WIDE = (32, 64)


@dataclasses.dataclass
class Host:
    make: Callable
    sites: int
    size: tuple = WIDE
    other_size: tuple | None = None  # as many tokens on another grid, if one model takes both
    prefix: int = 0
    projections: bool = True

    def build(self):
        torch.manual_seed(0)
        host = self.make()
        with torch.no_grad():  # zero heads and vanishing layer scales would hide the mixers
            for parameter in host.parameters():
                parameter.add_(0.1 * torch.randn_like(parameter))
        return host


def registry_of(library):
    pytest.importorskip(library)
    return importlib.import_module(f"{library}.registry").MODELS


def mm(library, kind, sites, spec=None, **cfg):
    def make():
        with DefaultScope.overwrite_default_scope(library):
            return registry_of(library).build(dict(type=kind, **cfg))

    return Host(make, sites, **{"other_size": WIDE[::-1], **(spec or {})})


def tm(name, sites, spec=None, **arguments):
    return Host(lambda: timm.create_model(name, num_classes=5, **arguments), sites, **(spec or {}))


def hf(model, config, sites, spec=None, **settings):
    def make():
        transformers = pytest.importorskip("transformers")
        return getattr(transformers, model)(getattr(transformers, config)(**settings))

    return Host(make, sites, **{"size": (32, 32), **(spec or {})})


def metaformer(mixers, **spec):
    norms = [torch.nn.LayerNorm if mixer is Attention else timm.layers.LayerNorm2d for mixer in mixers]
    return Host(
        lambda: MetaFormer(num_classes=5, token_mixers=mixers, norm_layers=norms, **FORMER),
        4,
        **TURNS,
        **spec,
    )


def mlp_mixer(block):
    sizes = dict(patch_size=8, num_blocks=2, embed_dim=16, mlp_ratio=2)
    return Host(lambda: timm.models.MlpMixer(5, WIDE, block_layer=block, **sizes), 2, **PLAIN)


def maxvit(block_type, **transformer):
    cfg = maxxvit.MaxxVitCfg(
        embed_dim=(16, 16),
        depths=(1, 1),
        block_type=block_type,
        stem_width=16,
        transformer_cfg=maxxvit.MaxxVitTransformerCfg(dim_head=8, partition_ratio=16, **transformer),
    )
    return maxxvit.MaxxVit(cfg, img_size=WIDE, num_classes=5)


VIT = dict(embed_dim=16, depth=2, num_heads=2, patch_size=8, img_size=WIDE)
DYNAMIC = dict(dynamic_img_size=True, **VIT)
SWIN = dict(embed_dim=16, depths=(2, 1), num_heads=(2, 2), window_size=4, img_size=WIDE)
FORMER = dict(depths=(1, 1, 1, 1), dims=(8, 16, 32, 32))
TURNS = dict(other_size=WIDE[::-1])
ONE = dict(prefix=1)
PLAIN = dict(projections=False)
MM_VIT = dict(
    arch=dict(embed_dims=16, num_layers=2, num_heads=2, feedforward_channels=32),
    img_size=WIDE,
    patch_size=8,
    drop_path_rate=0.1,
)
MM_SWIN = dict(embed_dims=16, depths=[2, 1], num_heads=[2, 2])
DENSE_SWIN = dict(**MM_SWIN, strides=(4, 2), out_indices=(0, 1), window_size=4)
MM_FORMER = dict(layers=[1, 1, 1, 1], embed_dims=[4, 8, 12, 16], mlp_ratios=[2] * 4, layer_scale_init_value=1)
MM_TWINS = dict(
    embed_dims=[16, 16],
    depths=[2, 1],
    num_heads=[2, 2],
    patch_sizes=[4, 2],
    strides=[4, 2],
    mlp_ratios=[2, 2],
    sr_ratios=[2, 1],
)
PYRAMID = dict(
    embed_dims=16,
    num_stages=2,
    num_layers=[1, 1],
    num_heads=[1, 2],
    strides=[4, 2],
    sr_ratios=[2, 1],
    out_indices=(0, 1),
    drop_path_rate=0.1,
)
PVT = dict(**PYRAMID, mlp_ratios=[2, 2])
HF_VIT = dict(
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=32,
    image_size=32,
    patch_size=8,
)
HF_SWIN = dict(image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=3)
HF_SEGFORMER = dict(
    num_encoder_blocks=2,
    depths=[1, 1],
    sr_ratios=[2, 1],
    hidden_sizes=[8, 16],
    patch_sizes=[7, 3],
    strides=[4, 2],
    num_attention_heads=[1, 2],
    mlp_ratios=[2, 2],
    decoder_hidden_size=8,
)
ANY_SIZE = dict(size=WIDE, **TURNS)


def vik(mixer="Pooling"):
    return kanmix.ViK(dict(dims=(8, 16), depths=(1, 2), layer_scale=1.0), WIDE, mixer=mixer)


HOSTS = {
    "vik": Host(vik, 3, **PLAIN, **TURNS),
    "hf-vit": hf("ViTForImageClassification", "ViTConfig", 2, ONE, **HF_VIT),
    "hf-deit": hf("DeiTForImageClassificationWithTeacher", "DeiTConfig", 2, dict(prefix=2), **HF_VIT),
    "hf-dinov2": hf("Dinov2Model", "Dinov2Config", 2, ONE | ANY_SIZE, use_swiglu_ffn=True, **HF_VIT),
    "hf-dinov2-registers": hf(
        "Dinov2WithRegistersModel", "Dinov2WithRegistersConfig", 2, dict(prefix=5), **HF_VIT
    ),
    "hf-clip": hf("CLIPVisionModelWithProjection", "CLIPVisionConfig", 2, ONE, **HF_VIT),
    "hf-siglip": hf("SiglipVisionModel", "SiglipVisionConfig", 2, **HF_VIT),
    "hf-swin": hf("SwinForImageClassification", "SwinConfig", 3, ANY_SIZE, **HF_SWIN),
    "hf-segformer": hf("SegformerForImageClassification", "SegformerConfig", 2, ANY_SIZE, **HF_SEGFORMER),
    "timm-vit": tm("vit_tiny_patch16_224", 2, ONE | TURNS, **DYNAMIC),
    "timm-deit-distilled": tm("deit_tiny_distilled_patch16_224", 2, dict(prefix=2), **VIT),
    "timm-deit3": tm("deit3_small_patch16_224", 2, ONE, **VIT),
    "timm-dinov2-registers": tm("vit_small_patch14_reg4_dinov2", 2, dict(prefix=5) | TURNS, **DYNAMIC),
    "timm-clip": tm("vit_base_patch16_clip_224", 2, ONE, **VIT),
    "timm-siglip": tm("vit_base_patch16_siglip_224", 2, **VIT),
    "timm-vit-post-norm": tm("vit_base_patch16_rpn_224", 2, **VIT),
    "timm-vit-relpos": tm("vit_srelpos_small_patch16_224", 2, **VIT),
    "timm-eva02": tm("eva02_base_patch14_224", 2, ONE | TURNS, **DYNAMIC),
    "timm-learned-rope": tm("vit_small_patch16_rope_mixed_224", 2, ONE, **VIT),
    "timm-beit": tm("beit_base_patch16_224", 2, ONE, use_shared_rel_pos_bias=True, **VIT),
    "timm-swin": tm("swin_tiny_patch4_window7_224", 3, **SWIN),
    "timm-swinv2": tm("swinv2_tiny_window8_256", 3, **SWIN),
    "timm-maxvit": Host(lambda: maxvit(("M", "M")), 4),
    "timm-maxvit-nchw": Host(lambda: maxvit(("M", "M"), use_nchw_attn=True), 4),
    "timm-coatnet": Host(lambda: maxvit(("C", "T")), 1),
    "timm-pvt_v2": tm("pvt_v2_b0", 4, TURNS, depths=(1, 1, 1, 1), embed_dims=(8, 8, 10, 16)),
    "timm-twins": tm(
        "twins_svt_small", 5, TURNS, depths=(2, 1, 1, 1), embed_dims=(8, 8, 16, 16), wss=(4, 1, 1, 1)
    ),
    "timm-poolformer": metaformer([Pooling] * 4, **PLAIN),
    "timm-convformer": metaformer([SepConv] * 4, **PLAIN),
    "timm-caformer": metaformer([SepConv, SepConv, Attention, Attention]),
    "timm-mlp_mixer": mlp_mixer(MixerBlock),
    "timm-resmlp": mlp_mixer(ResBlock),
    "timm-convnext": tm("convnext_tiny", 4, PLAIN | TURNS, **FORMER),
    "torchvision-vit": Host(lambda: models.VisionTransformer(32, 8, 2, 2, 16, 32), 2, (32, 32), prefix=1),
    "torchvision-swin": Host(lambda: models.SwinTransformer([4, 4], 16, [2, 1], [2, 2], [4, 4]), 3, **TURNS),
    "torchvision-swinv2": Host(
        lambda: models.SwinTransformer(
            [4, 4], 16, [2, 1], [2, 2], [4, 4], block=models.swin_transformer.SwinTransformerBlockV2
        ),
        3,
        **TURNS,
    ),
    "mmpretrain-vit": mm("mmpretrain", "VisionTransformer", 2, ONE, layer_scale_init_value=0.5, **MM_VIT),
    "mmpretrain-deit": mm("mmpretrain", "DistilledVisionTransformer", 2, dict(prefix=2), **MM_VIT),
    "mmpretrain-deit3": mm("mmpretrain", "DeiT3", 2, ONE, **MM_VIT),
    "mmpretrain-beit": mm(
        "mmpretrain",
        "BEiTViT",
        2,
        ONE | dict(other_size=None),
        use_rel_pos_bias=False,
        use_shared_rel_pos_bias=True,
        **MM_VIT,
    ),
    "mmpretrain-swin": mm("mmpretrain", "SwinTransformer", 3, arch=MM_SWIN, window_size=4, out_indices=(1,)),
    "mmpretrain-swinv2": mm(
        "mmpretrain",
        "SwinTransformerV2",
        3,
        arch=dict(**MM_SWIN, extra_norm_every_n_blocks=0),
        window_size=4,
        out_indices=(1,),
    ),
    "mmpretrain-davit": mm(
        "mmpretrain", "DaViT", 2, arch=MM_SWIN | dict(depths=[1, 1]), window_size=4, out_indices=(1,)
    ),
    "mmpretrain-pcpvt": mm("mmpretrain", "PCPVT", 3, arch=MM_TWINS, out_indices=(1,)),
    "mmpretrain-svt": mm(
        "mmpretrain", "SVT", 3, arch=dict(**MM_TWINS, window_sizes=[4, 4]), out_indices=(1,)
    ),
    "mmpretrain-poolformer": mm("mmpretrain", "PoolFormer", 4, PLAIN, arch=MM_FORMER, out_indices=(6,)),
    "mmpretrain-riformer": mm("mmpretrain", "RIFormer", 4, PLAIN, arch=MM_FORMER, out_indices=(6,)),
    "mmpretrain-convnext": mm(
        "mmpretrain", "ConvNeXt", 2, PLAIN, arch=dict(depths=[1, 1], channels=[8, 16]), out_indices=(1,)
    ),
    "mmpretrain-van": mm(
        "mmpretrain",
        "VAN",
        2,
        PLAIN,
        arch=dict(embed_dims=[8, 16], depths=[1, 1], ffn_ratios=[2, 2]),
        out_indices=(1,),
    ),
    "mmpretrain-mlp_mixer": mm(
        "mmpretrain",
        "MlpMixer",
        2,
        PLAIN | dict(other_size=None),
        **MM_VIT | dict(arch=dict(embed_dims=16, num_layers=2, tokens_mlp_dims=8, channels_mlp_dims=32)),
    ),
    "mmdet-pvt": mm("mmdet", "PyramidVisionTransformer", 2, pretrain_img_size=32, patch_sizes=[4, 2], **PVT),
    "mmdet-pvtv2": mm(
        "mmdet", "PyramidVisionTransformerV2", 4, embed_dims=8, num_layers=[1] * 4, num_heads=[1, 1, 2, 2]
    ),
    "mmdet-swin": mm("mmdet", "SwinTransformer", 3, **DENSE_SWIN),
    "mmseg-mit": mm("mmseg", "MixVisionTransformer", 2, patch_sizes=[7, 3], **PYRAMID),
    "mmseg-vit": mm(
        "mmseg",
        "VisionTransformer",
        2,
        ONE,
        img_size=WIDE,
        patch_size=8,
        embed_dims=16,
        num_layers=2,
        num_heads=2,
        drop_path_rate=0.1,
    ),
    "mmseg-swin": mm("mmseg", "SwinTransformer", 3, **DENSE_SWIN),
}


#: One of each kind of call. Tests on the others are marked slow, as there are so many.
QUICK = ("vik", "timm-vit", "timm-swin", "timm-convnext", "timm-mlp_mixer", "torchvision-vit", "mmseg-mit")


def on_hosts(names=HOSTS):
    cases = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("name", cases)


def flat(output):
    """Everything that a host returns, as one (B, ·) tensor."""
    output = list(output.values()) if isinstance(output, Mapping) else output
    return output.flatten(1) if torch.is_tensor(output) else torch.cat([flat(part) for part in output], 1)


def images(size=WIDE, seed=1):
    return torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(seed))


def loss_of(host, size=WIDE):
    output = flat(host(images(size)))
    return (output * torch.randn(output.shape, generator=torch.Generator().manual_seed(2))).sum()


def snapshot(host):
    """All that a failed swap must leave as it was."""
    return (
        [
            (name, id(m), type(m), m.training, sorted(vars(m)), len(m._forward_hooks | m._forward_pre_hooks))
            for name, m in host.named_modules()
        ],
        {name: value.tolist() for name, value in host.state_dict().items()},
    )


def assert_refused(kind, folder, **options):
    """`from_pretrained` stops at kanmix's note. A SwiGLU model's is in a field whose type huggingface_hub checks."""
    from huggingface_hub.errors import StrictDataclassFieldValidationError

    with pytest.raises(
        (KeyError, ValueError, StrictDataclassFieldValidationError), match=r"kanmix\.load_swapped"
    ):
        kind.from_pretrained(folder, **options)
