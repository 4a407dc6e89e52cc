# What `kanmix train --data DIR` starts from for masks, also with --host. It derives the crop, the strides and the
# length from the data. It does not mirror images: left and right may be different classes.
_base_ = ["fpn_vik-tiny_masks.py"]
custom_imports = dict(
    imports=["kanmix", "kanmix.openmmlab.dense.mask_dataset", "kanmix.openmmlab.dense.u_shaped"]
)

crop = 64
model = dict(
    _delete_=True,
    type="UShapedSegmenter",
    crop=crop,
    finest_stride=1,
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=32,
        test_cfg=dict(size_divisor=32),
    ),
    backbone=dict(
        type="ViK",
        arch=dict(preset="contrast_tiny", dims=(16, 32, 64), depths=(1, 1, 1), stem_stride=1),
        img_size=crop,
        out_indices=(0, 1, 2),
    ),
    decode_head=dict(
        type="FCNHead",
        num_classes=2,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0,
        loss_decode=dict(type="BalancedCrossEntropy", power=0, dice_weight=1),
    ),
)

load, masks = (
    dict(type="LoadImageFromFile", backend_args=dict(backend="kanmix")),
    dict(type="LoadAnnotations"),
)
train_pipeline = [load, masks, dict(type="BalancedCrop", side=crop), dict(type="PackSegInputs")]
test_pipeline = [load, masks, dict(type="PackSegInputs")]
folder = dict(type="MaskFolder", data_root="data/masks")
train_dataloader = dict(
    _delete_=True,
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="RepeatDataset", times=16, dataset=dict(**folder, split="train", pipeline=train_pipeline)
    ),
)
val_dataloader = dict(dataset=dict(_delete_=True, **folder, split="val", pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(
    optimizer=dict(type="MuonAdamW", lr=8e-3, betas=(0.9, 0.99)),
    paramwise_cfg=dict(custom_keys={"_delete_": True, ".basis.": dict(decay_mult=0)}),
    clip_grad=None,
)
default_hooks = dict(logger=dict(interval=200))
