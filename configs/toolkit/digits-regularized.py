# Pushes the edges towards few and smooth curves, which prune well and are easier to read.
_base_ = ["../vik/digits.py"]

custom_hooks = [dict(type="KANRegularizerHook", l1=0.3, entropy=0.01, smoothness=0.1)]
