# The same recipe, with MultiPatchRBFKANPlus.
_base_ = ["./vik-small_folder-224px.py"]

model = dict(backbone=dict(arch="plus_small"))
