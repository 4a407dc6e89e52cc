"""The error on exp(sin(πx) + y²) falls at each refinement of a KAN([2, 1, 1]).

python examples/coarse_to_fine.py [PICTURE]
"""

import sys
import time

import torch
from matplotlib.figure import Figure

import kanmix

INTERVALS = (3, 5, 10, 20, 40)


def samples(seed):
    """1,000 points of [−1, 1]² with their values to train on, and 1,000 to test on."""
    torch.manual_seed(seed)
    x = 2 * torch.rand(2000, 2, dtype=torch.float64) - 1
    y = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
    return x[:1000], y[:1000], x[1000:], y[1000:]


def train(net, intervals, x, y):
    kanmix.refine(net, intervals + 3, inputs=x, update_grid=True, tolerance=None)
    return kanmix.fit_samples(net, x, y, steps=20)


def run(seed=0):
    """The test RMSE on each grid."""
    x, y, test_x, test_y = samples(seed)
    # With one hidden node some starts get stuck, so the best of four goes on.
    starts = [kanmix.KAN([2, 1, 1]).double() for _ in range(4)]
    net = min(starts, key=lambda start: train(start, INTERVALS[0], x, y))
    errors = []
    for intervals in INTERVALS:
        train(net, intervals, x, y)
        errors.append((net(test_x) - test_y).square().mean().sqrt().item())
    return errors


def draw(errors):
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.loglog(INTERVALS, errors, "o-", label="test RMSE")
    axes.loglog(INTERVALS, [errors[-1] * (INTERVALS[-1] / n) ** 4 for n in INTERVALS], ":", label="slope −4")
    axes.set_xticks(INTERVALS, INTERVALS)
    axes.set_xticks([], minor=True)
    axes.set_xlabel("intervals of the cubic spline")
    axes.legend()
    return figure


def report(run, seeds=range(3)):
    for seed in seeds:
        start = time.process_time()
        errors = run(seed)
        print(f"seed {seed}:", *(f"{e:.1e}" for e in errors), f"in {time.process_time() - start:.1f} CPU s")


if __name__ == "__main__":
    report(run)
    if sys.argv[1:]:
        draw(run()).savefig(sys.argv[1], dpi=80)
