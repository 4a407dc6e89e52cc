# The paper's Table 2: no axis-wise mixing.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(axis=None)))
