# The same recipe, with MultiPatchRBFKANPlus.
_base_ = ["./vik-tiny_folder-32px.py"]

model = dict(backbone=dict(arch="plus_tiny"))
