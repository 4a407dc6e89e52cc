"""A segmentation loss for short runs, in which plain cross-entropy never gets to the rare classes."""

import torch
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
        is_known = labels != ignore_index
        known, logarithms = labels.where(is_known, 0), logits.float().log_softmax(1)
        own = logarithms.gather(1, known[:, None])[:, 0]

        def by_class(values: Tensor) -> Tensor:
            return logarithms.new_zeros(logits.shape[1]).index_add(
                0, known.flatten(), (values * is_known).flatten()
            )

        counts = by_class(torch.ones_like(own))
        class_weights = (counts / counts.sum().clamp(min=1) + _SMALLEST_SHARE) ** -self.power
        losses = by_class(-own if weight is None else -own * weight)
        loss = (class_weights * losses).sum() / (class_weights * counts).sum().clamp(min=1e-6)
        if self.dice_weight:
            predicted = (logarithms.exp() * is_known[:, None]).sum((0, 2, 3))
            dice = (2 * by_class(own.exp()) + 1) / (predicted + counts + 1)
            loss = loss + self.dice_weight * (1 - dice.mean())
        return self.loss_weight * loss
