# What `kanmix train --data DIR` chooses for many photos with a GPU.
_base_ = ["./vik-small_folder-224px.py"]

model = dict(backbone=dict(arch="contrast_small"))
