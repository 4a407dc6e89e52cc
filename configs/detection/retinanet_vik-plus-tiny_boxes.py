# A RetinaNet small enough to train from scratch on a CPU.
# --data sets the folder and the classes. It does not mirror images: left and right may be different classes.
_base_ = ["mmdet::_base_/models/retinanet_r50_fpn.py", "mmdet::_base_/default_runtime.py"]
custom_imports = dict(imports=["kanmix", "kanmix.openmmlab.dense.coco_dataset"])
runner_type = "KanmixRunner"

width, height = 256, 192

model = dict(
    backbone=dict(
        _delete_=True,
        type="ViK",
        arch=dict(preset="plus_tiny", stem_kernel=7, stem_stride=4, stem_padding=2),
        img_size=(height, width),
        out_indices=(1, 2),
    ),
    neck=dict(in_channels=[64, 128], out_channels=48, start_level=0, add_extra_convs="on_output", num_outs=4),
    bbox_head=dict(
        in_channels=48,
        feat_channels=48,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        anchor_generator=dict(octave_base_scale=2, strides=[8, 16, 32, 64]),
    ),
    test_cfg=dict(nms_pre=300),
)

train_pipeline = [
    dict(type="LoadImageFromFile", backend_args=dict(backend="kanmix")),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=(width, height), keep_ratio=True),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile", backend_args=dict(backend="kanmix")),
    dict(type="Resize", scale=(width, height), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="BoxFolder", data_root="data/boxes", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="BoxFolder", data_root="data/boxes", split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="CocoFileMetric", metric="bbox", classwise=True)
test_evaluator = val_evaluator

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=30, val_interval=10)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0,
        bias_decay_mult=0,
        flat_decay_mult=0,
        custom_keys={".basis.": dict(decay_mult=0)},  # a basis's centres and widths
    ),
    clip_grad=dict(max_norm=5),
)
param_scheduler = dict(type="WarmupCosineLR", warmup=1 / 30, by_epoch=False)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
randomness = dict(seed=0)
