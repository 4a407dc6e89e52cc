_base_ = ["fpn_vik-small_8xb4-40k_ade20k-512x512.py"]

model = dict(backbone=dict(arch="contrast_small"))
