import pytest
import torch
import torch.nn.functional as F

from kanmix.openmmlab.dense.balanced_loss import BalancedCrossEntropy

LABELS = torch.tensor([[[0, 0, 0, 0, 0], [0, 0, 2, 255, 255]]])


@pytest.mark.parametrize("power", [0, 0.5])
def test_it_is_cross_entropy_with_weights_from_the_batch(power):
    logits, weights = torch.randn(1, 3, 2, 5), torch.tensor([7 / 8 + 0.005, 0.005, 1 / 8 + 0.005]) ** -power
    expected = 0.4 * F.cross_entropy(logits, LABELS, weights, ignore_index=255)
    torch.testing.assert_close(BalancedCrossEntropy(power, loss_weight=0.4)(logits, LABELS), expected)


def test_a_batch_of_void_has_no_loss_and_no_gradient():
    logits = torch.randn(1, 3, 2, 5, requires_grad=True)
    loss = BalancedCrossEntropy()(logits, torch.full_like(LABELS, 255))
    loss.backward()
    assert loss == 0 and not logits.grad.any()


def test_dice_is_added_over_the_known_pixels():
    logits, labels = torch.randn(2, 3, 5, 6), torch.randint(4, (2, 5, 6))
    known = labels < 3
    scores, truth = logits.movedim(1, -1)[known], labels[known]
    found, true = scores.softmax(1), torch.eye(3)[truth]
    dice = (2 * (found * true).sum(0) + 1) / (found.sum(0) + true.sum(0) + 1)
    wanted = torch.nn.functional.cross_entropy(scores, truth) + 0.5 * (1 - dice.mean())
    loss = BalancedCrossEntropy(power=0, dice_weight=0.5)
    torch.testing.assert_close(loss(logits, labels, ignore_index=3), wanted)
