# ConvFormer's separable convolution.
_base_ = ["./_proxy.py"]

model = dict(backbone=dict(mixer=dict(type="SepConv")))
