# mmdet's Swin-T, with ViK's mixer in place of its attention.
_base_ = ["mask-rcnn_vik-small_fpn_1x_coco.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwapMixers",
        backbone=dict(type="SwinTransformer", embed_dims=96, depths=[2, 2, 6, 2], drop_path_rate=0.2),
        mixer=dict(type="MultiPatchRBFKAN"),
        input_size=(224, 224),
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
