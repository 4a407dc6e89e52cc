"""The smallest kernel, to find out whether any can run."""

import torch
import triton
import triton.language as tl

from .launching import launch, tuned


@triton.jit
def _count(total, ROWS: tl.constexpr):  # type: ignore[no-untyped-def]
    tl.store(total, tl.load(total) + ROWS)


def try_kernel(device: torch.device) -> None:
    """Twice, since a later launch takes another way than the first."""
    total = torch.zeros(1, device=device)
    for _ in range(2):
        launch(tuned(_count, ((1, 1, 1),)), lambda _: (1,), total.device, total)
    if total.item() != 2:
        raise RuntimeError("A kernel was launched, and wrote nothing.")
