"""What a swap costs and saves, site by site, before anything is trained."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modes import evaluating
from ..swap.probe import intercepted
from ..swap.sites import Site, find_sites
from ..tables import markdown_table
from ..timing import now
from .pairing import Outputs, run_blocks


@dataclasses.dataclass(frozen=True)
class Change:
    """Milliseconds for one image, and the relative error of the tokens that leave the model's last block."""

    name: str
    before: float
    after: float
    error: float


@dataclasses.dataclass(frozen=True, repr=False)
class Preview:
    """Each of the `sites` when it alone is changed, and the `whole` model. It prints as a table."""

    sites: Sequence[Change]
    whole: Change
    token_cosine: float
    output_cosine: float
    images: int
    size: tuple[int, int]

    def __repr__(self) -> str:
        rows = [["site", "ms before", "ms after", "error"]]
        for row in [*self.sites, self.whole]:
            rows.append([row.name, f"{row.before:,.1f}", f"{row.after:,.1f}", f"{row.error:.1%}"])
        return (
            f"{markdown_table(rows)}\n"
            "The error is that of the last block's tokens, on the first image, when that site alone is changed.\n"
            f"On {self.images} images of {self.size[0]}x{self.size[1]}, with no training: "
            f"{self.whole.before / self.whole.after:.2f} times the original's speed. The cosine to the original "
            f"is {self.token_cosine:.3f} for those tokens, and {self.output_cosine:.3f} for the output."
        )


@torch.no_grad()
def preview(
    student: nn.Module, teacher: nn.Module, names: Sequence[str], images: Sequence[Tensor]
) -> Preview:
    """`names` are the sites at which the two differ. Each image is a batch of one."""
    old, new = ({site.name: site for site in find_sites(model)} for model in (teacher, student))
    last = list(old.values())[-1:]
    seconds: list[list[dict[str, float]]] = [[], []]
    cosines = []
    with evaluating(student), evaluating(teacher):
        for image in reversed(images):  # ending on the first, whose outputs are used again
            with _remembering([site.block for site in old.values()]) as block_outputs:
                wanted = _timed(teacher, [old[name] for name in names], last, image, seconds[0])
            given = _timed(student, [new[name] for name in names], last, image, seconds[1])
            tokens = F.cosine_similarity(given.blocks[0], wanted.blocks[0], dim=-1)
            output = F.cosine_similarity(given.final[0].flatten(1), wanted.final[0].flatten(1))
            cosines.append([tokens.mean().item(), output.mean().item()])
        errors = {"whole model": _error(given, wanted)}
        for name in names:
            with _changed_alone(old[name].block, new[name].block, block_outputs):
                errors[name] = _error(run_blocks(teacher, last, image, to_the_end=False), wanted)

    def change(name: str) -> Change:  # the least time, since a first pass also compiles kernels
        before, after = (1000 * min(taken[name] for taken in passes) for passes in seconds)
        return Change(name, before, after, errors[name])

    token_cosine, output_cosine = torch.tensor(cosines).mean(0).tolist()
    size = image.shape[2], image.shape[3]
    return Preview(
        list(map(change, names)), change("whole model"), token_cosine, output_cosine, len(images), size
    )


def _error(given: Outputs, wanted: Outputs) -> float:
    (x,), (y,) = given.blocks, wanted.blocks
    return ((x - y).norm(dim=-1).mean() / y.norm(dim=-1).mean()).item()


def _timed(
    model: nn.Module,
    sites: Sequence[Site],
    last: Sequence[Site],
    image: Tensor,
    passes: list[dict[str, float]],
) -> Outputs:
    """One pass. The seconds of each site, and of all of it, are added to `passes`."""
    taken = dict.fromkeys([site.name for site in sites], 0.0)

    def clock(name: str, sign: int) -> Any:
        return lambda *_: taken.update({name: taken[name] + sign * now(image.device)})

    with contextlib.ExitStack() as hooks:
        for site in sites:
            hooks.enter_context(site.module.register_forward_pre_hook(clock(site.name, -1)))
            hooks.enter_context(site.module.register_forward_hook(clock(site.name, +1)))
        start = now(image.device)
        outputs = run_blocks(model, last, image, to_the_end=True)
    passes.append({**taken, "whole model": now(image.device) - start})
    return outputs


@contextlib.contextmanager
def _remembering(blocks: Sequence[nn.Module]) -> Any:
    """Yields each block's output, in the order in which they ran."""
    outputs: dict[nn.Module, Any] = {}
    with contextlib.ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(
                block.register_forward_hook(lambda ran, _, output: outputs.update({ran: output}))
            )
        yield outputs


def _changed_alone(old: nn.Module, new: nn.Module, outputs: dict[nn.Module, Any]) -> contextlib.ExitStack:
    """The block `new` runs in place of `old`. Those before it give their known outputs, which halves the time."""
    stack = contextlib.ExitStack()
    for block, output in outputs.items():
        if block is old:
            break
        stack.enter_context(intercepted(block, "forward", lambda *_, known=output, **__: known))
    stack.enter_context(intercepted(old, "forward", lambda _, *args, **kwargs: new(*args, **kwargs)))
    return stack
