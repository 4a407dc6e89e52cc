# The paper's Table 2: no axis-wise mixing.
# Published top-1: 73.9.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(backbone=dict(mixer=dict(type="MultiPatchRBFKAN", axis=None)))
