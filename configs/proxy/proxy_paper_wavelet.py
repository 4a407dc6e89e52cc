# The paper's Table 2: wavelets with 8 bases.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(patch=dict(basis=dict(type="Wavelet", num_bases=8)))))
