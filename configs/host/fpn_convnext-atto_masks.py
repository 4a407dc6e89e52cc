# A Semantic FPN on a pretrained host, which --host may replace.
_base_ = ["../segmentation/fpn_vik-tiny_masks.py"]

host = "convnext_atto.d2_in1k"
model = dict(
    data_preprocessor=dict(size=(192, 256), test_cfg=dict(size_divisor=32)),
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        model_name=host,
        img_size=224,
        strides=[4, 8, 16, 32],
        init_cfg=dict(type="Pretrained", checkpoint=host),
    ),
    neck=dict(in_channels=[40, 80, 160, 320], num_outs=4),
    decode_head=dict(in_channels=[32, 32, 32, 32], in_index=[0, 1, 2, 3], feature_strides=[4, 8, 16, 32]),
)
optim_wrapper = dict(constructor="FineTuningConstructor", paramwise_cfg=dict(host_lr_mult=0.1))
train_cfg = dict(max_epochs=10, val_interval=5)
