# Written by kanmix (467b0aaefa57). Once edited, it is never replaced.
custom_imports = dict(imports=[
    'kanmix',
])
data_preprocessor = dict(
    mean=[
        76.5,
        127.5,
        153.0,
    ], std=[
        58.395,
        57.12,
        57.375,
    ], to_rgb=True)
default_scope = 'mmpretrain'
model = dict(
    backbone=dict(
        backbone=dict(
            depth=2,
            embed_dim=8,
            global_pool='token',
            img_size=(
                32,
                32,
            ),
            in_channels=3,
            mlp_ratio=1,
            model_name='deit_tiny_patch16_224',
            num_classes=3,
            num_heads=2,
            patch_size=8,
            pretrained_cfg_overlay=dict(
                crop_pct=0.8,
                input_size=[
                    3,
                    32,
                    32,
                ],
                mean=[
                    0.3,
                    0.5,
                    0.6,
                ],
                std=[
                    0.229,
                    0.224,
                    0.225,
                ]),
            type='TimmBackbone'),
        context=True,
        graft=False,
        input_size=(
            32,
            32,
        ),
        keep_projections=True,
        mixer='MultiPatchRBFKANPlus',
        output_scale=0.3,
        type='SwapMixers',
        where=[
            'blocks.1.attn',
        ]),
    head=dict(num_classes=3, type='LogitsHead'),
    type='ImageClassifier')
test_cfg = dict()
test_dataloader = dict(
    batch_size=32,
    dataset=dict(
        classes=[
            'zebra',
            'Ant',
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
                scale=40,
                type='ResizeEdge'),
            dict(crop_size=32, type='CenterCrop'),
            dict(type='PackInputs'),
        ],
        split='val',
        split_seed=0,
        type='ImageFolder'),
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(topk=(1, ), type='Accuracy')
visualizer = dict(type='UniversalVisualizer')
