"""A segmentation loss for short runs, in which plain cross-entropy never gets to the rare classes."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...data.mask_files import VOID

_SMALLEST_SHARE = 0.005  # a few stray pixels must not take over a batch


@MODELS.register_module()
class BalancedCrossEntropy(nn.Module):
    """Cross-entropy in which a class weighs (its share of the batch's pixels + 0.005) ** -power.

    `dice_weight` adds that much of one minus the batch's soft Dice, as a mean over the classes.
    """

    loss_name = "loss_ce"

    def __init__(self, power: float = 0.5, loss_weight: float = 1.0, dice_weight: float = 0.0) -> None:
        super().__init__()
        self.power, self.loss_weight, self.dice_weight = power, loss_weight, dice_weight

    def forward(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, ignore_index: int = VOID
    ) -> Tensor:
        """`weight`, from an mmseg pixel sampler, scales each pixel's loss."""
        is_known, logarithms = labels != ignore_index, logits.float().log_softmax(1)
        known = labels[is_known]
        counts = torch.bincount(known, minlength=logits.shape[1]).float()
        class_weights = (counts / counts.sum().clamp(min=1) + _SMALLEST_SHARE) ** -self.power
        losses = F.nll_loss(logarithms, labels, class_weights, ignore_index=ignore_index, reduction="none")
        total = losses.sum() if weight is None else (losses * weight).sum()
        loss = total / (class_weights * counts).sum().clamp(min=1e-6)
        if self.dice_weight:
            chances = logarithms.exp() * is_known[:, None]
            own = chances.gather(1, labels.where(is_known, 0)[:, None])[:, 0]
            shared = torch.zeros_like(counts).index_add(0, known, own[is_known])
            dice = (2 * shared + 1) / (chances.sum((0, 2, 3)) + counts + 1)
            loss = loss + self.dice_weight * (1 - dice.mean())
        return self.loss_weight * loss
