# Written by kanmix (c4414a7f6205). Once edited, it is never replaced.
auto_scale_lr = dict(base_batch_size=64)
custom_imports = dict(imports=[
    'kanmix',
    'rolled',
])
data_preprocessor = dict(
    mean=[
        123.675,
        116.28,
        103.53,
    ],
    num_classes=3,
    std=[
        58.395,
        57.12,
        57.375,
    ],
    to_rgb=True)
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=3, type='CheckpointHook'),
    logger=dict(interval=100, type='LoggerHook'),
    visualization=dict(enable=False, type='VisualizationHook'))
default_scope = 'mmpretrain'
env_cfg = dict(
    cudnn_benchmark=True,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
fit = [
    dict(type='LoadImage'),
    dict(
        backend='pillow',
        edge='short',
        interpolation='bicubic',
        scale=32,
        type='ResizeEdge'),
]
folder = dict(data_root='data/folder', type='ImageFolder')
launcher = 'none'
load_from = None
log_level = 'INFO'
model = dict(
    backbone=dict(
        arch=dict(
            depths=[
                1,
            ],
            dims=[
                8,
            ],
            layer_scale=0.1,
            mixer='Pooling',
            mlp_ratio=1,
            stem_kernel=4,
            stem_padding=0),
        img_size=32,
        mixer='Rolled',
        type='ViK'),
    head=dict(
        in_channels=8,
        init_cfg=dict(layer='Linear', std=0.02, type='TruncNormal'),
        loss=dict(
            label_smooth_val=0.1, mode='original', type='LabelSmoothLoss'),
        num_classes=3,
        type='LinearClsHead'),
    neck=dict(type='GlobalAveragePooling'),
    type='ImageClassifier')
optim_wrapper = dict(
    optimizer=dict(lr=0.01, type='AdamW', weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0.0,
        custom_keys=dict({'.basis.': dict(decay_mult=0.0)}),
        flat_decay_mult=0.0,
        norm_decay_mult=0.0))
param_scheduler = dict(
    by_epoch=False, eta_min=1e-05, type='WarmupCosineLR', warmup=0.1)
randomness = dict(seed=0)
resume = False
runner_type = 'KanmixRunner'
test_cfg = dict()
test_dataloader = dict(
    batch_size=64,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'Ant',
            'zebra',
            'été',
        ],
        data_format='folders',
        data_root='/tmp/project/classifier_data',
        pipeline=[
            dict(type='LoadImage'),
            dict(
                backend='pillow',
                edge='short',
                interpolation='bicubic',
                scale=32,
                type='ResizeEdge'),
            dict(crop_size=32, type='CenterCrop'),
            dict(type='PackInputs'),
        ],
        split='test',
        type='ImageFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(topk=(1, ), type='Accuracy')
test_pipeline = [
    dict(type='LoadImage'),
    dict(
        backend='pillow',
        edge='short',
        interpolation='bicubic',
        scale=32,
        type='ResizeEdge'),
    dict(crop_size=32, type='CenterCrop'),
    dict(type='PackInputs'),
]
train_cfg = dict(by_epoch=True, max_epochs=2, val_interval=1)
train_dataloader = dict(
    batch_size=4,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'Ant',
            'zebra',
            'été',
        ],
        data_format='folders',
        data_root='/tmp/project/classifier_data',
        pipeline=[
            dict(type='LoadImage'),
            dict(
                backend='pillow',
                edge='short',
                interpolation='bicubic',
                scale=32,
                type='ResizeEdge'),
            dict(
                crop_size=32,
                padding=4,
                padding_mode='reflect',
                type='RandomCrop'),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='PackInputs'),
        ],
        split='train',
        type='ImageFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadImage'),
    dict(
        backend='pillow',
        edge='short',
        interpolation='bicubic',
        scale=32,
        type='ResizeEdge'),
    dict(crop_size=32, padding=4, padding_mode='reflect', type='RandomCrop'),
    dict(prob=0.5, type='RandomFlip'),
    dict(type='PackInputs'),
]
val_cfg = dict()
val_dataloader = dict(
    batch_size=64,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'Ant',
            'zebra',
            'été',
        ],
        data_format='folders',
        data_root='/tmp/project/classifier_data',
        pipeline=[
            dict(type='LoadImage'),
            dict(
                backend='pillow',
                edge='short',
                interpolation='bicubic',
                scale=32,
                type='ResizeEdge'),
            dict(crop_size=32, type='CenterCrop'),
            dict(type='PackInputs'),
        ],
        split='val',
        type='ImageFolder'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(topk=(1, ), type='Accuracy')
visualizer = dict(
    type='UniversalVisualizer', vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = 'classifier'
