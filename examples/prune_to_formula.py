"""A KAN([2, 5, 1]) is made sparse, pruned to the one node it needs, and read as exp(sin(πx) + y²).

python examples/prune_to_formula.py [PICTURE]
"""

import sys

import torch

import kanmix
from kanmix.analysis import SymbolicKAN, plot_kan


def sparse_network(x, y):
    net = kanmix.KAN([2, 5, 1], dict(num_bases=8), path="plain").double()
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for step in range(600):
        if step in (0, 100, 200):
            kanmix.update_grid(net, x, tolerance=None, optimizer=optimizer)
        optimizer.zero_grad()
        penalty = kanmix.regularization(net, l1=0.02, entropy=0.02, inputs=x)
        ((net(x) - y).square().mean() + penalty).backward()
        optimizer.step()
    return net


def run(seed=0):
    torch.manual_seed(seed)
    x = 2 * torch.rand(400, 2, dtype=torch.float64) - 1
    y = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
    for _ in range(5):  # from some starts the penalties settle on two or three nodes
        net = sparse_network(x, y)
        diagram = plot_kan(net, x, names="xy")
        widths = kanmix.prune_nodes(net, x, threshold=0.05)
        if widths[1] == 1:
            break

    kanmix.refine(net, 13, inputs=x, update_grid=True, tolerance=None)
    kanmix.fit_samples(net, x, y, steps=30)
    symbolic = SymbolicKAN(net, x)
    symbolic.polish(x, y)
    return widths, symbolic.formula("xy"), diagram


if __name__ == "__main__":
    widths, formula, diagram = run()
    print(widths, formula)
    if sys.argv[1:]:
        diagram.savefig(sys.argv[1], dpi=70)
