"""Teaching the blocks that have a new mixer what the teacher's blocks compute."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError, check_int
from ..modes import evaluating
from ..swap.adapters import INNER, adapter_of
from ..swap.sites import Site, find_sites
from .loss import distillation_loss
from .pairing import differing_sites, mixer_at, run_blocks
from .soap import Soap

MIXER_RATE, _SCALE_RATE, _PROJECTION_RATE, _BLOCK_RATE = 1e-2, 3e-2, 3e-3, 1e-3
#: The width at which the last two rates were chosen. Wider layers sum more inputs, and get less.
_TUNED_WIDTH = 192
_WARM_UP = 0.08


def check_schedule(steps: int, lr_scale: float) -> None:
    check_int("steps", steps)
    if not (isinstance(lr_scale, int | float) and 0 < lr_scale < math.inf):
        raise KanmixError(f"lr_scale must be a positive number, not {lr_scale!r}.")


def distill(
    student: nn.Module,
    teacher: nn.Module,
    batches: Iterable[Any],
    steps: int,
    lr_scale: float = 1.0,
    on_step: Callable[[int, float], None] | None = None,
) -> list[float]:
    """Train each block of `student` whose mixer differs from `teacher`'s, in place, to give that one's output.

    The loss is the squared error of each token, relative to that token's own size. Neither model runs past
    the last such block, unless that is the model's last: then the error of its output counts too.
    Other blocks, and frozen parameters, do not change.

    Args:
        student: a swapped copy of the teacher, or the same backbone built with other mixers.
        teacher: the model to follow. It does not change.
        batches: image tensors, or (images, labels) pairs. It is read again each time it ends.
        steps: the number of batches to train on.
        lr_scale: multiplies every learning rate.
        on_step: called with the number of steps done and the last loss.

    Returns:
        Each step's loss.

    Examples:
        >>> import copy
        >>> teacher = timm.create_model("test_vit", img_size=32)
        >>> student = copy.deepcopy(teacher)
        >>> report = kanmix.swap_mixers(student, "DepthwiseConv", 32, "blocks.0", keep_projections=True)
        >>> len(kanmix.distill(student, teacher, [torch.randn(4, 3, 32, 32)], steps=5))
        5
    """
    check_schedule(steps, lr_scale)
    sites = differing_sites(student, teacher)
    # Through later blocks that are the teacher's, the output's gradient is more noise than help.
    to_the_end = sites[-1].name == find_sites(student)[-1].name

    def loss_on(images: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = run_blocks(teacher, sites, images, to_the_end)
        return distillation_loss(sites, run_blocks(student, sites, images, to_the_end), wanted)

    with evaluating(student), evaluating(teacher):
        for site in sites:
            gather_statistics(mixer_at(site.module))
        rates = {parameter: lr_scale * rate for parameter, rate in _learning_rates(sites).items()}
        return minimise(loss_on, rates, _endless(batches), steps, on_step)


def progress(steps: int, log: Callable[[str], None]) -> Callable[[int, float], None]:
    """An `on_step` that logs twenty lines."""
    start, recent = time.monotonic(), []

    def on_step(done: int, loss: float) -> None:
        recent.append(loss)
        if done % max(1, steps // 20) == 0 or done == steps:
            minutes = (time.monotonic() - start) / done * (steps - done) / 60
            log(f"step {done}/{steps}  loss {sum(recent) / len(recent):.4f}  {minutes:.1f} min left")
            recent.clear()

    return on_step


def gather_statistics(mixer: nn.Module) -> None:
    """Let a learning mixer's BatchNorms train. Else they would compute something else once fine-tuning starts."""
    if any(parameter.requires_grad for parameter in mixer.parameters()):
        for module in mixer.modules():
            module.training = getattr(module, "track_running_stats", False)


@torch.enable_grad()
def minimise(
    loss_on: Callable[[Tensor], Tensor],
    rates: dict[nn.Parameter, float],
    batches: Iterable[Tensor],
    steps: int,
    on_step: Callable[[int, float], None] | None = None,
) -> list[float]:
    """Lower a loss over those of the parameters that are not frozen, each at its own peak rate."""
    if not (trained := [parameter for parameter in rates if parameter.requires_grad]):
        raise KanmixError("The blocks with a new mixer have no parameter that requires a gradient.")
    optimizer = Soap([dict(params=[parameter], lr=rates[parameter]) for parameter in trained])
    warm_up = _WARM_UP * steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / warm_up, (steps - step) / (steps - warm_up))
    )
    losses: list[float] = []
    for batch in itertools.islice(batches, steps):
        loss = loss_on(batch.to(trained[0]))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise KanmixError(f"The loss is {losses[-1]} at step {len(losses)}. Try a lower lr_scale.")
        optimizer.zero_grad()
        loss.backward(inputs=trained)
        optimizer.step()
        schedule.step()
        if on_step is not None:
            on_step(len(losses), losses[-1])
    optimizer.zero_grad()
    return losses


def _learning_rates(sites: Sequence[Site]) -> dict[nn.Parameter, float]:
    rates: dict[nn.Parameter, float] = {}
    for site in sites:
        for module, rate in [(site.block, _BLOCK_RATE), (site.module, _PROJECTION_RATE)]:
            for parameter in module.parameters():
                fan = min(parameter.shape[0], parameter[0].numel()) if parameter.ndim > 1 else 1
                rates[parameter] = rate * min(1, _TUNED_WIDTH / fan)
        adapter = adapter_of(site.module)
        has_inherited = not adapter.is_new if adapter else hasattr(site.module, INNER)
        if not has_inherited:  # else its weights are pretrained, and a new mixer's rate would wreck them
            rates |= dict.fromkeys(mixer_at(site.module).parameters(), MIXER_RATE)
        if adapter:
            rates |= dict.fromkeys(adapter.parameters(recurse=False), _SCALE_RATE)
            rates |= dict.fromkeys(adapter.context.parameters() if adapter.context else (), MIXER_RATE)
    return rates


def _endless(batches: Iterable[Any]) -> Iterator[Tensor]:
    while True:
        count = 0
        for count, batch in enumerate(batches, 1):  # noqa: B007
            images = batch[0] if isinstance(batch, Sequence) else batch
            if not torch.is_tensor(images):
                raise KanmixError(
                    f"A batch must be images or (images, labels), not a {type(batch).__name__}."
                )
            yield images
        if not count:
            raise KanmixError("`batches` ran out. Give a list or a DataLoader, which can be read again.")
