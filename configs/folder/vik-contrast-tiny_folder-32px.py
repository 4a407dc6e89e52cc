# What `kanmix train --data DIR` starts from for classes. It derives the sizes, the depth and the length from the data.
_base_ = ["./vik-tiny_folder-32px.py"]

model = dict(backbone=dict(arch="contrast_tiny"))
_base_.train_dataloader.dataset.pipeline[2].padding = 2
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=8e-3, betas=(0.9, 0.99)))
train_cfg = dict(max_epochs=11, val_interval=3)
