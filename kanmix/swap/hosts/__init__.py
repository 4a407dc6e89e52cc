"""The built-in rules. They name classes by path, so no host library is imported."""

from ..rule import register_swap_rule
from . import openmmlab, timm, torchvision

for _library in (openmmlab, timm, torchvision):
    for _rule in _library.RULES:
        register_swap_rule(_rule)
