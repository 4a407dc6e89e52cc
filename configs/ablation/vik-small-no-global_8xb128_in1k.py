# The paper's Table 2: no global mapping.
# Published top-1: 74.6.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(backbone=dict(mixer=dict(type="MultiPatchRBFKAN", global_map=None)))
