# Self-attention over all positions.
_base_ = ["./_proxy.py"]

model = dict(backbone=dict(mixer=dict(type="Attention")))
