# The paper's Table 2: RBF with 10 bases.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(patch=dict(basis=dict(type="RBF", num_bases=10)))))
