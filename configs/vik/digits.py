# The default: scikit-learn's handwritten digits, with no download.
_base_ = [
    "../_base_/models/vik_tiny.py",
    "../_base_/datasets/digits.py",
    "../_base_/schedules/adamw.py",
    "../_base_/default_runtime.py",
]

model = dict(backbone=dict(img_size=16, in_channels=1))
train_cfg = dict(max_epochs=15)
