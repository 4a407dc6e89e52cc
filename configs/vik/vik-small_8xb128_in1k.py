_base_ = [
    "../_base_/models/vik_small.py",
    "../_base_/datasets/imagenet_bs128_224.py",
    "../_base_/schedules/imagenet_bs1024_adamw.py",
    "../_base_/default_runtime.py",
]
