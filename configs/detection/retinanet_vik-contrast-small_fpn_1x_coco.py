_base_ = ["retinanet_vik-small_fpn_1x_coco.py"]

model = dict(backbone=dict(arch="contrast_small"))
