# ViK's mixer in place of every pooling.
_base_ = ["./_imagenet.py"]

model = dict(
    backbone=dict(
        backbone=dict(
            type="PoolFormer",
            arch="s12",
            drop_path_rate=0.1,
            frozen_stages=-1,  # PoolFormer's default freezes its stem
            init_cfg=dict(type="TruncNormal", layer=["Conv2d", "Linear"], std=0.02),
        ),
    ),
    head=dict(in_channels=512),
)
