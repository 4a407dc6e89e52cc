# Our mixer without its KAN.
_base_ = ["./proxy_plus.py"]

model = dict(backbone=dict(mixer=dict(patch=None)))
