_base_ = ["./vik_small.py"]

model = dict(
    backbone=dict(arch="tiny", img_size=32, drop_path_rate=0.0),
    head=dict(num_classes=10, in_channels=128),
    train_cfg=None,
)
