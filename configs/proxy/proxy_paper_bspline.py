# The paper's Table 2: B-splines with 8 bases.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(patch=dict(basis=dict(type="BSpline", num_bases=8)))))
