# What `kanmix train --data DIR --host NAME` starts from for boxes.
_base_ = ["../detection/retinanet_vik-contrast_boxes.py"]

host = "convnext_atto.d2_in1k"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        model_name=host,
        img_size=224,
        strides=[8, 16, 32],
        init_cfg=dict(type="Pretrained", checkpoint=host),
    ),
    neck=dict(in_channels=[80, 160, 320]),
)
optim_wrapper = dict(constructor="FineTuningConstructor", paramwise_cfg=dict(host_lr_mult=0.075))
param_scheduler = dict(warmup=0.1)
train_cfg = dict(max_epochs=12, val_interval=4)
