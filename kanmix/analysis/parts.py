"""What the mixers of a model do with images: their gates, global modes and receptive fields."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..mixers import AxisMixer, LowRankGlobal, PatchKAN, PatchMLP
from ..models.block import Block
from ..modes import evaluating
from ..registry import MIXERS

PARTS: dict[str, type[nn.Module]] = {
    "patch KAN": PatchKAN,
    "patch MLP": PatchMLP,
    "axis mixing": AxisMixer,
    "global mapping": LowRankGlobal,
}
BATCH_SIZE = 8


class Site(NamedTuple):
    """One block's mixer. `stage` and `block` count from 1."""

    name: str
    mixer: nn.Module
    stage: int
    block: int
    grid: tuple[int, int]

    @property
    def label(self) -> str:
        return f"Stage {self.stage}, block {self.block}"

    def parts(self, kind: type[nn.Module]) -> dict[str, nn.Module]:
        return {n: part for n, part in self.mixer.named_modules(prefix=self.name) if isinstance(part, kind)}


@torch.no_grad()
def find_sites(model: nn.Module, images: Tensor) -> list[Site]:
    """The outermost mixers, in the order they run. A stage is a run of them on maps of one shape."""
    kinds = tuple(kind for kind in MIXERS.module_dict.values() if isinstance(kind, type))
    mixers = {name: module for name, module in model.named_modules() if issubclass(type(module), kinds)}
    nested = {inner for mixer in mixers.values() for inner in mixer.modules() if inner is not mixer}
    shapes: dict[str, torch.Size] = {}

    def note(name: str, mixer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        shapes.setdefault(name, arguments[0].shape[1:])

    with evaluating(model) as hooks:
        for name, mixer in mixers.items():
            if mixer not in nested:
                hooks.enter_context(mixer.register_forward_pre_hook(partial(note, name)))
        model(images[:1])
    sites, stage, block, previous = [], 0, 0, None
    for name, shape in shapes.items():
        stage, block = (stage, block + 1) if shape == previous else (stage + 1, 1)
        sites.append(Site(name, mixers[name], stage, block, (shape[1], shape[2])))
        previous = shape
    return sites


@torch.no_grad()
def vertical_shares(model: nn.Module, images: Tensor) -> dict[nn.Module, Tensor]:
    """For each AxisMixer that runs, the share that its gate gives the vertical convolution on each image."""
    shares: dict[nn.Module, list[Tensor]] = {}

    def note(mixer: AxisMixer, arguments: tuple[Tensor, ...]) -> None:
        shares.setdefault(mixer, []).append(mixer.axis_weights(arguments[0])[:, 0].float().cpu())

    with evaluating(model) as hooks:
        for module in model.modules():
            if isinstance(module, AxisMixer):
                hooks.enter_context(module.register_forward_pre_hook(note))
        for batch in images.split(BATCH_SIZE):
            model(batch)
    return {mixer: torch.cat(values) for mixer, values in shares.items()}


@torch.no_grad()
def global_modes(mapping: LowRankGlobal, grid: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """The SVD of QP on `grid`: gains, and the images that each mode reads and writes.

    The rows of P alone mean little, since any change of basis between P and Q gives the same mapping.
    """
    p, q = (factor.flatten(1).t().cpu().double() for factor in mapping.factors(*grid))
    (p_basis, p_rest), (q_basis, q_rest) = torch.linalg.qr(p), torch.linalg.qr(q)
    left, gains, right = torch.linalg.svd(q_rest @ p_rest.t())
    return gains, (right @ p_basis.t()).unflatten(1, grid), (q_basis @ left).t().unflatten(1, grid)


@torch.enable_grad()
def receptive_fields(
    model: nn.Module, sites: Sequence[Site], images: Tensor, without: type[nn.Module] | None = None
) -> Tensor:
    """(stages, H, W): how strongly each pixel moves the middle of each stage's last map. Each sums to one.

    The map is a ViK block's output, or in another host its mixer's. Parts of the type `without` pass
    their input on unchanged.
    """
    blocks = {block.mixer: block for block in model.modules() if isinstance(block, Block)}
    probes = list({site.stage: blocks.get(site.mixer, site.mixer) for site in sites}.values())
    maps: dict[nn.Module, Tensor] = {}
    fields = torch.zeros(len(probes), *images.shape[2:], device="cpu")
    with evaluating(model) as hooks:
        for part in model.modules():
            if without is not None and isinstance(part, without):
                hooks.enter_context(part.register_forward_hook(lambda _, arguments, __: arguments[0]))
        for probe in probes:
            hooks.enter_context(probe.register_forward_hook(lambda m, _, out: maps.__setitem__(m, out)))
        for batch in images.split(BATCH_SIZE):
            batch = batch.detach().requires_grad_()
            model(batch)
            for field, probe in zip(fields, probes, strict=True):
                out = maps[probe]
                middle = out[:, :, out.shape[2] // 2, out.shape[3] // 2]
                (gradient,) = torch.autograd.grad(middle.float().norm(dim=1).sum(), batch, retain_graph=True)
                field += gradient.abs().sum((0, 1)).cpu()
    return fields / fields.sum((1, 2), keepdim=True).clamp_min(1e-30)


def field_area(field: Tensor, share: float = 0.9) -> float:
    """The smallest share of the pixels that holds `share` of a receptive field."""
    held = field.flatten().sort(descending=True).values.cumsum(0)
    return (int((held < share * held[-1]).sum()) + 1) / field.numel()
