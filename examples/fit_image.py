"""A KAN from (x, y) to brightness fits a photograph, beside two MLPs of its size.

python examples/fit_image.py [PICTURE]
"""

import sys

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torch import nn

import kanmix


class Sine(nn.Module):
    def __init__(self, frequency):
        super().__init__()
        self.frequency = frequency

    def forward(self, x):
        return torch.sin(self.frequency * x)


def mlp(first, second, width=61):
    return nn.Sequential(nn.Linear(2, width), first, nn.Linear(width, width), second, nn.Linear(width, 1))


MODELS = {
    "KAN": lambda: kanmix.KAN([2, 16, 14, 1], dict(type="RBF", num_bases=10, grid_range=(-1, 1))),
    "ReLU MLP": lambda: mlp(nn.ReLU(), nn.ReLU()),
    "sine MLP": lambda: mlp(Sine(30), Sine(1)),
}
# Each model's best, in steps of two.
LEARNING_RATES = {"KAN": 0.02, "ReLU MLP": 0.02, "sine MLP": 0.08}


def run(seed=0, side=96, steps=2000):
    with get_sample_data("grace_hopper.jpg") as file:
        photo = ImageOps.fit(Image.open(file).convert("L"), (side, side))
    target = torch.from_numpy(np.asarray(photo, dtype=np.float32) / 255).view(-1, 1)
    points = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)
    results = {}
    for name, build in MODELS.items():
        torch.manual_seed(seed)
        model = build()
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATES[name])
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for batch in torch.randint(len(points), (steps, 1024)):
            optimizer.zero_grad()
            (model(points[batch]) - target[batch]).square().mean().backward()
            optimizer.step()
            schedule.step()
        fitted = model(points).detach()
        psnr = -10 * (fitted - target).square().mean().log10().item()
        size = sum(p.numel() for p in model.parameters())
        results[name] = dict(size=size, psnr=psnr, image=fitted.view(side, side))
    return target.view(side, side), results


def draw(target, results):
    figure = Figure((9, 2.55), layout="constrained")
    images = {"photograph": target, **{name: result["image"] for name, result in results.items()}}
    for axes, (name, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image.numpy(), cmap="gray", vmin=0, vmax=1)
        axes.set(title=name, xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    target, results = run()
    for name, result in results.items():
        print(f"{name}: {result['size']} parameters, PSNR {result['psnr']:.1f} dB")
    if sys.argv[1:]:
        draw(target, results).savefig(sys.argv[1], dpi=80)
