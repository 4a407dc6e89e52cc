# mmdet's PVT-Tiny, with ViK's mixer in place of its attention.
_base_ = ["retinanet_vik-small_fpn_1x_coco.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwapMixers",
        backbone=dict(type="PyramidVisionTransformer", num_layers=[2, 2, 2, 2], out_indices=(1, 2, 3)),
        mixer=dict(type="MultiPatchRBFKAN"),
        input_size=(224, 224),
    )
)
