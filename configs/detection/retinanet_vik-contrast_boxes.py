# What `kanmix train --data DIR` starts from for boxes. It derives the size, the anchors and the length from the data.
_base_ = ["retinanet_vik-plus-tiny_boxes.py"]

model = dict(
    backbone=dict(arch=dict(preset="contrast_tiny")),
    neck=dict(in_channels=[96, 128]),
    bbox_head=dict(reg_decoded_bbox=True, loss_bbox=dict(type="GIoULoss", loss_weight=2.0)),
)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=4e-3, betas=(0.9, 0.99)))
