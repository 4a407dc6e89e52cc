# SegFormer's backbone, MiT-B1, with ViK's mixer in place of its attention.
_base_ = ["fpn_vik-small_8xb4-40k_ade20k-512x512.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="SwapMixers",
        backbone=dict(
            type="MixVisionTransformer", embed_dims=64, num_layers=[2, 2, 2, 2], num_heads=[1, 2, 5, 8]
        ),
        mixer=dict(type="MultiPatchRBFKAN"),
        input_size=(512, 512),
    )
)
