# Starts with 4 bases on each edge, and grows to 7 and then 13 as it trains.
_base_ = ["../vik/digits.py"]

patch = dict(patch_size=4, basis=dict(type="RBF", num_bases=4))
model = dict(backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=patch, global_map=dict(rank=16))))
custom_hooks = [
    dict(type="KANRefineHook", steps=[dict(share=0.3, num_bases=7), dict(share=0.6, num_bases=13)])
]
