import copy

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from kanmix.openmmlab.muon import MuonAdamW, orthogonalised


@settings(max_examples=20)
@given(st.integers(2, 40), st.integers(2, 40), st.sampled_from([1e-6, 1, 1e6]))
def test_the_singular_vectors_stay_and_the_values_come_near_to_one(rows, columns, scale):
    left, _, right = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    matrix = left * torch.linspace(scale, scale / 10, len(right)) @ right
    in_that_basis = left.T @ orthogonalised(matrix) @ right.T
    values = in_that_basis.diagonal()
    torch.testing.assert_close(in_that_basis, values.diag(), rtol=0, atol=1e-3)
    assert 0.6 < values.min() <= values.max() < 1.25


def step(model, optimizer):
    for index, parameter in enumerate(model.parameters()):
        parameter.grad = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(index))
    optimizer.step()


def test_only_dense_weights_leave_adamw_and_a_resumed_step_is_the_same():
    ours = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(16, 32, 3))
    theirs, before = copy.deepcopy(ours), ours[2].weight.detach().clone()
    optimizer = MuonAdamW(ours.parameters(), lr=0.1, weight_decay=0.5)
    step(ours, optimizer), step(theirs, torch.optim.AdamW(theirs.parameters(), lr=0.1, weight_decay=0.5))
    pairs = zip(ours.named_parameters(), theirs.parameters(), strict=True)
    assert [name for (name, own), other in pairs if not torch.equal(own, other)] == ["2.weight"]
    left, _, right = torch.linalg.svd(ours[2].weight.grad.flatten(1), full_matrices=False)
    moved, wanted = (0.95 * before - ours[2].weight).flatten(1), 0.1 * 0.2 * 144**0.5 * left @ right
    assert (moved - wanted).norm() < 0.3 * wanted.norm()

    resumed = MuonAdamW((again := copy.deepcopy(ours)).parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(ours, optimizer), step(again, resumed)
    assert all(map(torch.equal, ours.parameters(), again.parameters()))
