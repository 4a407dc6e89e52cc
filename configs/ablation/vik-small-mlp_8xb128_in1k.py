# The paper's Table 2: an MLP in place of the KAN.
# Published top-1: 72.1.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(type="PatchMLP"))))
