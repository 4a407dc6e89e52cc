# The paper's Table 2: an MLP in place of the KAN.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(patch=dict(type="PatchMLP"))))
