# The paper's Table 2: RBF with 10 bases.
# Published top-1: 76.4.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(
    backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(basis=dict(type="RBF", num_bases=10))))
)
