# The model and the recipe that `kanmix train --data` takes for small images, shortened. Give it mixers with --mixers.
_base_ = ["../folder/vik-contrast-tiny_folder-32px.py"]

_base_.train_dataloader.dataset.pipeline.insert(-1, dict(type="RandomFlip", prob=0.5))
train_cfg = dict(max_epochs=4)
