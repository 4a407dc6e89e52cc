_base_ = ["./vik-small_8xb128_in1k.py"]

model = dict(backbone=dict(arch="base"))
