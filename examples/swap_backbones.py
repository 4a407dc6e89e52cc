"""Swap ViK's mixer into three libraries' backbones, then distil one. It needs no download and no data."""

import copy

import timm
import torch
import torchvision
from mmpretrain.models import PoolFormer

import kanmix

torch.manual_seed(0)
mixer = dict(type="MultiPatchRBFKAN")

swin = torchvision.models.swin_t()
print(kanmix.swap_mixers(swin, mixer, input_size=224, where=lambda site: site.grid[0] >= 28), end="\n\n")

poolformer = PoolFormer("s12", frozen_stages=-1)
print(kanmix.swap_mixers(poolformer, mixer, input_size=(224, 320), where="network.0"), end="\n\n")

# For a real run, pass pretrained=True and a DataLoader of photos, or call kanmix.swap_pretrained.
teacher = timm.create_model("deit_tiny_patch16_224", img_size=112)
student = copy.deepcopy(teacher)
print(kanmix.swap_mixers(student, mixer, 112, where="blocks.[0-1]", keep_projections=True, output_scale=0.3))
kanmix.start_as_average(student)
losses = kanmix.distill(student, teacher, torch.randn(10, 4, 3, 112, 112), steps=20)
print(f"\nDistillation loss: {losses[0]:.4f} at first, {losses[-1]:.4f} after {len(losses)} steps")
