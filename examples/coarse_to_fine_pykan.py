"""The task of coarse_to_fine.py in pykan, with its own optimiser. Needs `pip install pykan pandas`."""

import contextlib
import io

import kan
import torch
from coarse_to_fine import INTERVALS, report, samples


def run(seed):
    x, y, test_x, test_y = samples(seed)
    data = dict(train_input=x, train_label=y, test_input=test_x, test_label=test_y)

    def train(net):
        net.auto_save = False
        with contextlib.redirect_stderr(io.StringIO()):
            return net.fit(data, opt="LBFGS", steps=50)["train_loss"][-1]

    starts = [kan.KAN([2, 1, 1], INTERVALS[0], seed=4 * seed + k, auto_save=False) for k in range(4)]
    net = min(starts, key=train)
    errors = []
    for intervals in INTERVALS:
        if errors:
            net = net.refine(intervals)
            train(net)
        errors.append((net(test_x) - test_y).square().mean().sqrt().item())
    return errors


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    report(run)
