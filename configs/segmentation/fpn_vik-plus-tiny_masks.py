_base_ = ["fpn_vik-tiny_masks.py"]

model = dict(backbone=dict(arch=dict(preset="plus_tiny")))
