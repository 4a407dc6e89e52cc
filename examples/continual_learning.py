"""Five Gaussian peaks, learned one after another: a KAN keeps the earlier ones, and an MLP forgets them.

python examples/continual_learning.py [PICTURE]
"""

import sys

import torch
from matplotlib.figure import Figure
from torch import nn

import kanmix

X = torch.linspace(-1, 1, 500)[:, None]
Y = torch.exp(-300 * (X - torch.linspace(-0.8, 0.8, 5)) ** 2).sum(1, keepdim=True)


def learn_in_turn(model):
    """The model's curve after each peak. It never sees a peak again."""
    curves = []
    for x, y in zip(X.chunk(5), Y.chunk(5), strict=True):
        trained = [p for p in model.parameters() if p.requires_grad]
        optimizer = torch.optim.Adam(trained, 0.02)
        for _ in range(300):
            optimizer.zero_grad()
            (model(x) - y).square().mean().backward()
            optimizer.step()
        curves.append(model(X).detach())
    return curves


def run(seed=0):
    torch.manual_seed(seed)
    # Only the B-splines are local, so the terms that reach everywhere are switched off.
    kan = kanmix.KAN([1, 1], dict(num_bases=96, grid_range=(-1, 1)), bias=False, scale_spline=False)
    nn.init.zeros_(kan.layers[0].spline_weight)
    nn.init.zeros_(kan.layers[0].scale_base).requires_grad_(False)
    torch.manual_seed(seed)  # again, as PyTorch's releases draw different amounts for the KAN
    mlp = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    results = {}
    for name, model in dict(KAN=kan, MLP=mlp).items():
        curves = learn_in_turn(model)
        earlier = (curves[-1] - Y)[:400].square().mean().sqrt().item()
        results[name] = dict(size=sum(p.numel() for p in model.parameters()), rmse=earlier, curves=curves)
    return results


def draw(results):
    figure = Figure((9, 3.2), layout="constrained")
    grid = figure.subplots(2, 5, sharex=True, sharey=True, subplot_kw=dict(ylim=(-0.5, 1.4)))
    for row, (name, result) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel(name)
        for axes, curve, seen in zip(row, result["curves"], X.chunk(5), strict=True):
            axes.axvspan(seen[0, 0], seen[-1, 0], color="0.92")
            axes.plot(X, Y, "0.7", X, curve, "C0")
    return figure


if __name__ == "__main__":
    results = run()
    for name, result in results.items():
        print(f"{name}: {result['size']} parameters, RMSE {result['rmse']:.1e} on the first four peaks")
    if sys.argv[1:]:
        draw(results).savefig(sys.argv[1], dpi=80)
