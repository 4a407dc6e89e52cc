# The paper's Table 2: B-splines with 8 bases.
# Published top-1: 73.8.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(
    backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(basis=dict(type="BSpline", num_bases=8))))
)
