# The paper's mixer, with patches and a rank that suit maps of 16 and 8 pixels.
_base_ = ["./_proxy.py"]

model = dict(
    backbone=dict(mixer=dict(type="MultiPatchRBFKAN", patch=dict(patch_size=4), global_map=dict(rank=16)))
)
