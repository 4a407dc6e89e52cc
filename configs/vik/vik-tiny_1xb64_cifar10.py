_base_ = [
    "../_base_/models/vik_tiny.py",
    "../_base_/datasets/cifar10.py",
    "../_base_/schedules/adamw.py",
    "../_base_/default_runtime.py",
]

model = dict(backbone=dict(drop_path_rate=0.1))
train_cfg = dict(max_epochs=100)
