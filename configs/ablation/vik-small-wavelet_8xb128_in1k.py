# The paper's Table 2: wavelets with 8 bases (it names no family; this is the Mexican hat).
# Published top-1: 75.2.
_base_ = ["../vik/vik-small_8xb128_in1k.py"]

model = dict(
    backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(basis=dict(type="Wavelet", num_bases=8))))
)
