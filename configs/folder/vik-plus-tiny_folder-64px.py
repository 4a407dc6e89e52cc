# The same recipe, with MultiPatchRBFKANPlus.
_base_ = ["./vik-tiny_folder-64px.py"]

model = dict(backbone=dict(arch="plus_tiny"))
