# A 7×7 depthwise convolution.
_base_ = ["./_proxy.py"]

model = dict(backbone=dict(mixer=dict(type="DepthwiseConv")))
