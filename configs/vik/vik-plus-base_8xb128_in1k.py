# The paper's recipe, with MultiPatchRBFKANPlus. Not yet trained.
_base_ = ["./vik-small_8xb128_in1k.py"]

model = dict(backbone=dict(arch="plus_base"))
