# PoolFormer's 3×3 pooling.
_base_ = ["./_proxy.py"]

model = dict(backbone=dict(mixer=dict(type="Pooling")))
