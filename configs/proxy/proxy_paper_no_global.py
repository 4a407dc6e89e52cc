# The paper's Table 2: no global mapping.
_base_ = ["./proxy_paper.py"]

model = dict(backbone=dict(mixer=dict(global_map=None)))
