_base_ = ["retinanet_vik-tiny_bccd.py"]

model = dict(backbone=dict(mixer="Pooling"))
