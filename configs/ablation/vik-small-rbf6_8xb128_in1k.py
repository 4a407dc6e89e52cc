# The paper's Table 2: RBF with 6 bases.
# Published top-1: 75.7.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(
    backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(basis=dict(type="RBF", num_bases=6))))
)
