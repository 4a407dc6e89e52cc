"""Learned knots gather at a sharp step, and beat an even grid with as many parameters.

python examples/learned_knots.py [PICTURE]
"""

import sys

import torch
from matplotlib.figure import Figure

import kanmix

STEP = 0.3
X = torch.linspace(-1, 1, 1201, dtype=torch.float64)[:, None]
Y = torch.tanh(40 * (X - STEP)) + 0.3 * torch.sin(3 * X)


def run(seed=0):
    torch.manual_seed(seed)
    bases = {
        "even, as many bases": dict(num_bases=16),
        "even, as many parameters": dict(num_bases=29),
        "learned": dict(num_bases=16, learn_knots=True),
    }
    results = {}
    for name, basis in bases.items():
        net = kanmix.KAN([1, 1], dict(basis, grid_range=(-1, 1))).double()
        kanmix.fit_samples(net, X[::2], Y[::2], steps=100)
        curve = net(X).detach()
        results[name] = dict(
            size=sum(p.numel() for p in net.parameters()),
            rmse=(curve - Y)[1::2].square().mean().sqrt().item(),
            curve=curve,
            knots=net.layers[0].basis.knots()[0, 3:-3].detach(),
        )
    return results


def draw(results):
    figure = Figure((9, 2.8), layout="constrained")
    for axes, (name, result) in zip(figure.subplots(1, 3, sharey=True), results.items(), strict=True):
        axes.plot(X, Y, "0.7", X, result["curve"], "C0")
        axes.vlines(result["knots"], -1.75, -1.5, "C1")
        axes.set_title(name)
    return figure


if __name__ == "__main__":
    results = run()
    for name, result in results.items():
        near = int(((result["knots"] - STEP).abs() < 0.1).sum())
        print(
            f"{name}: {result['size']} parameters, test RMSE {result['rmse']:.1e}, {near} knots at the step"
        )
    if sys.argv[1:]:
        draw(results).savefig(sys.argv[1], dpi=80)
