"""The optimizer of the recipes that train from scratch, which gets further than AdamW in a short run."""

from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor
from torch.optim import AdamW

#: A weight with fewer inputs or outputs, as a stem or a depthwise filter has, is left to AdamW.
_FEWEST_CHANNELS = 16
#: So is one with more of both, which would take longer to orthogonalise than a small batch takes to learn.
_MOST_CHANNELS = 192
#: Jordan's polynomial. Five rounds bring the singular values of a matrix of unit norm near to 1.
_A, _B, _C, _ROUNDS = 3.4445, -4.775, 2.0315, 5
#: The root mean square of a usual step of AdamW at rate 1 (Liu et al., arXiv 2502.16982), so that one rate serves both.
_ADAM_STEP = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    """Nearly U Vᵀ, of the matrix's singular value decomposition."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


@OPTIMIZERS.register_module()
class MuonAdamW(AdamW):
    """Muon (Jordan et al., 2024) for the weights of linear layers and convolutions, and AdamW for the rest.

    It takes AdamW's arguments. A group with `muon=False` is left to AdamW. The Muons of PyTorch and timm
    compute in bfloat16, which is very slow on many CPUs.
    """

    def __init__(self, params: Any, **arguments: Any) -> None:
        super().__init__(params, **arguments)
        self.defaults["muon"] = True

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        taken = []
        for group in self.param_groups:
            for weight in group["params"]:
                is_matrix = (
                    weight.ndim in (2, 4) and _FEWEST_CHANNELS <= min(weight.shape[:2]) <= _MOST_CHANNELS
                )
                if is_matrix and weight.grad is not None and group.get("muon", True):
                    self._step_matrix(weight, group)
                    taken.append((weight, weight.grad))
                    weight.grad = None  # so that AdamW passes over it
        super().step()
        for weight, gradient in taken:
            weight.grad = gradient
        return loss

    def _step_matrix(self, weight: Any, group: dict[str, Any]) -> None:
        state, beta = self.state[weight], group["betas"][0]
        if not state:  # AdamW looks for a step in every state that it loads
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - beta), beta).flatten(1)
        direction = orthogonalised(ahead).reshape(weight.shape)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(direction * (group["lr"] * _ADAM_STEP * max(ahead.shape) ** 0.5))
