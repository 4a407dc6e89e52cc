# A hybrid: ViK's mixer in the first 6 of 12 layers, between the attention's value and output projections.
_base_ = ["./_imagenet.py"]

model = dict(
    backbone=dict(
        backbone=dict(
            type="VisionTransformer",
            arch="deit-tiny",
            img_size=224,
            patch_size=16,
            init_cfg=dict(type="TruncNormal", layer="Linear", std=0.02),
        ),
        where="layers.[0-5]",
        keep_projections=True,
    ),
    neck=None,
    head=dict(type="VisionTransformerClsHead", in_channels=192),
)
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys={".cls_token": dict(decay_mult=0.0), ".pos_embed": dict(decay_mult=0.0)})
)
