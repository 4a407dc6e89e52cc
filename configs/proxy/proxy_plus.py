# Our mixer.
_base_ = ["./_proxy.py"]

model = dict(backbone=dict(mixer=dict(type="MultiPatchRBFKANPlus")))
