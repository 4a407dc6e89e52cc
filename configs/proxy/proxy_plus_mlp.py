# Our mixer with an MLP of the same multiply-adds in place of its KAN.
_base_ = ["./proxy_plus.py"]

model = dict(backbone=dict(mixer=dict(patch=dict(type="PatchMLP"))))
