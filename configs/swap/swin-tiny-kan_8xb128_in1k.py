# ViK's mixer in place of every window attention, between its value and output projections.
_base_ = ["./_imagenet.py"]

model = dict(
    backbone=dict(
        backbone=dict(
            type="SwinTransformer",
            arch="tiny",
            img_size=224,
            drop_path_rate=0.2,
            init_cfg=dict(type="TruncNormal", layer="Linear", std=0.02),
        ),
        keep_projections=True,
    ),
    head=dict(in_channels=768),
)
