# What `kanmix train --data DIR` chooses: the same recipe, with our mixer.
_base_ = ["./vik-small_folder-224px.py"]

model = dict(backbone=dict(arch="plus_small"))
