# Written by kanmix (019afd78c0cd). Once edited, it is never replaced.
custom_imports = dict(imports=[
    'kanmix',
    'kanmix.openmmlab.dense.mask_dataset',
])
data_preprocessor = dict(
    _scope_='mmseg',
    bgr_to_rgb=True,
    mean=[
        123.675,
        116.28,
        103.53,
    ],
    pad_val=0,
    seg_pad_val=255,
    std=[
        58.395,
        57.12,
        57.375,
    ],
    type='SegDataPreProcessor')
data_root = 'data/masks/'
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=3, type='CheckpointHook'),
    logger=dict(interval=50, type='LoggerHook'),
    param_scheduler=dict(type='ParamSchedulerHook'),
    sampler_seed=dict(type='DistSamplerSeedHook'),
    timer=dict(type='IterTimerHook'),
    visualization=dict(type='SegVisualizationHook'))
default_scope = 'mmseg'
env_cfg = dict(
    cudnn_benchmark=True,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
height = 180
launcher = 'none'
load_from = None
log_level = 'INFO'
log_processor = dict(by_epoch=True)
model = dict(
    _scope_='mmseg',
    backbone=dict(
        arch=dict(
            depths=[
                1,
                1,
                1,
            ],
            dims=[
                4,
                4,
                4,
            ],
            layer_scale=0.1,
            mixer='Pooling',
            mlp_ratio=1,
            stem_kernel=4,
            stem_padding=0),
        img_size=(
            180,
            240,
        ),
        out_indices=(
            0,
            1,
            2,
        ),
        type='ViK'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        pad_val=0,
        seg_pad_val=255,
        size=(
            48,
            64,
        ),
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='SegDataPreProcessor'),
    decode_head=dict(
        align_corners=False,
        channels=4,
        dropout_ratio=0,
        feature_strides=[
            4,
            8,
            16,
        ],
        in_channels=[
            4,
            4,
            4,
        ],
        in_index=[
            0,
            1,
            2,
        ],
        loss_decode=dict(type='BalancedCrossEntropy'),
        norm_cfg=dict(requires_grad=True, type='BN'),
        num_classes=3,
        type='FPNHead'),
    neck=dict(in_channels=[
        4,
        4,
        4,
    ], num_outs=3, out_channels=4, type='FPN'),
    pretrained=None,
    test_cfg=dict(mode='whole'),
    train_cfg=dict(),
    type='EncoderDecoder')
norm_cfg = dict(_scope_='mmseg', requires_grad=True, type='SyncBN')
optim_wrapper = dict(
    clip_grad=dict(max_norm=5),
    optimizer=dict(lr=0.003, type='AdamW', weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0,
        custom_keys=dict(conv_seg=dict(decay_mult=0, lr_mult=10)),
        flat_decay_mult=0,
        norm_decay_mult=0),
    type='OptimWrapper')
param_scheduler = dict(by_epoch=False, type='WarmupCosineLR')
randomness = dict(seed=0)
resume = False
runner_type = 'KanmixRunner'
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_format='masks',
        data_root='/tmp/project/segmenter_data',
        metainfo=dict(
            class_values=(
                0,
                2,
                3,
            ),
            classes=(
                'ground',
                'red',
                'blue',
            ),
            void_values=(1, )),
        pipeline=[
            dict(
                backend_args=dict(backend='kanmix'), type='LoadImageFromFile'),
            dict(keep_ratio=True, scale=(
                64,
                48,
            ), type='Resize'),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
        split='test',
        type='MaskFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(
    iou_metrics=[
        'mIoU',
    ], type='IoUMetric')
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(keep_ratio=True, scale=(
        240,
        180,
    ), type='Resize'),
    dict(type='LoadAnnotations'),
    dict(type='PackSegInputs'),
]
train_cfg = dict(max_epochs=2, type='EpochBasedTrainLoop', val_interval=12)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        data_format='masks',
        data_root='/tmp/project/segmenter_data',
        metainfo=dict(
            class_values=(
                0,
                2,
                3,
            ),
            classes=(
                'ground',
                'red',
                'blue',
            ),
            void_values=(1, )),
        pipeline=[
            dict(
                backend_args=dict(backend='kanmix'), type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(
                keep_ratio=True,
                ratio_range=(
                    1.0,
                    1.3,
                ),
                scale=(
                    64,
                    48,
                ),
                type='RandomResize'),
            dict(crop_size=(
                48,
                64,
            ), type='RandomCrop'),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='PackSegInputs'),
        ],
        split='train',
        type='MaskFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(
        keep_ratio=True,
        ratio_range=(
            1.0,
            1.3,
        ),
        scale=(
            240,
            180,
        ),
        type='RandomResize'),
    dict(crop_size=(
        180,
        240,
    ), type='RandomCrop'),
    dict(prob=0.5, type='RandomFlip'),
    dict(type='PackSegInputs'),
]
tta_model = dict(_scope_='mmseg', type='SegTTAModel')
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_format='masks',
        data_root='/tmp/project/segmenter_data',
        metainfo=dict(
            class_values=(
                0,
                2,
                3,
            ),
            classes=(
                'ground',
                'red',
                'blue',
            ),
            void_values=(1, )),
        pipeline=[
            dict(
                backend_args=dict(backend='kanmix'), type='LoadImageFromFile'),
            dict(keep_ratio=True, scale=(
                64,
                48,
            ), type='Resize'),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
        split='val',
        type='MaskFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(
    iou_metrics=[
        'mIoU',
    ], type='IoUMetric')
vis_backends = [
    dict(_scope_='mmseg', type='LocalVisBackend'),
]
visualizer = dict(
    _scope_='mmseg',
    name='visualizer',
    type='SegLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
width = 240
work_dir = 'segmenter'
