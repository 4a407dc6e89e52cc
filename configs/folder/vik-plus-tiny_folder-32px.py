# What `kanmix train --data DIR` chooses: the same recipe, with our mixer.
_base_ = ["./vik-tiny_folder-32px.py"]

model = dict(backbone=dict(arch="plus_tiny"))
