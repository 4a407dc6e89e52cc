"""The swap and the graft."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoints.swapped import Swap
from ..errors import KanmixError
from ..mixers.attention.inner import InnerAttention
from ..modes import evaluating
from ..registry import PartConfig, build_mixer
from .adapters import GRAFT, INNER, Adapter, Replacement, add_graft, layers_but_the_graft, mix_whole_map
from .context import Context
from .grid import GridTracker, keep_tracking
from .host_init import HostInit, Outline
from .host_train import HostTrain
from .inheriting import heir_of, inherited
from .inside import Inside, attend_inside, use_fused_attention
from .overriding import overriding
from .probe import choose_sites, run_quietly, sample_images, tell_of_windows
from .report import SwappedSite, SwapReport
from .sites import Site, Where, ancestors, find_sites
from .timm_record import note_swap_in_timm
from .transformers_record import note_swap


def swap_mixers(
    host: nn.Module,
    cfg: PartConfig = "MultiPatchRBFKAN",
    input_size: int | Sequence[int] = (224, 224),
    where: Where = None,
    keep_projections: bool = False,
    output_scale: float | None = None,
    context: bool = False,
    inherit: bool = False,
) -> SwapReport:
    """Replace the token mixers of a backbone, in place. On any error the host is left as it was.

    Args:
        host: a model of timm, OpenMMLab, transformers or torchvision, or one with a `SwapRule`.
        cfg: the config of any registered mixer.
        input_size: a side, (H, W) or (C, H, W) that the host accepts. The mixers are built for its grids.
        where: the sites to swap; None means all. A glob pattern, or a list of them, matches the name of
            a site or of a module that holds it: 'blocks.[0-5]'. A function receives each `Site`.
        keep_projections: keep each attention's value and output projections around its mixer.
        output_scale: add a learned scale for each channel of the mixer's output, starting at this value.
        context: add learned means of all tokens to the mixer's output, for a class token and a long reach.
        inherit: start each mixer from the module that it replaces, so that the host keeps what it knows.
            'NearFarAttention' can from attention, and 'KANConv' from a depthwise convolution or a pooling.

    Examples:
        >>> host = timm.create_model("test_vit")
        >>> report = kanmix.swap_mixers(host, "DepthwiseConv", input_size=160, where="blocks.[0-1]")
        >>> [site.name for site in report.sites]
        ['blocks.0.attn', 'blocks.1.attn']
    """
    swap = Swap(cfg, input_size, where, keep_projections, output_scale, context=context, inherit=inherit)
    return apply_swap(host, swap)


def graft_mixers(
    host: nn.Module, cfg: PartConfig, input_size: int | Sequence[int] = 224, where: Where = None
) -> SwapReport:
    """Add a mixer beside each token mixer of a backbone, in place. Its outputs and its own keys stay.

    Each new mixer reads what the old one reads, and adds to its output through a learned scale for each
    channel, which starts at zero. The arguments are those of `swap_mixers`.

    Examples:
        >>> host, images = timm.create_model("test_vit").eval(), torch.randn(1, 3, 160, 160)
        >>> before = host(images)
        >>> report = kanmix.graft_mixers(host, "DepthwiseConv", input_size=160)
        >>> torch.equal(host(images), before)
        True
    """
    return apply_swap(host, Swap(cfg, input_size, where, graft=True))


def apply_swap(host: nn.Module, swap: Swap) -> SwapReport:
    _check_arguments(host, swap)
    images = sample_images(host, swap.input_size)
    sites = choose_sites(host, images, swap.where)
    trackers = {site.embedding: GridTracker(site.grid) for site in sites if site.embedding is not None}
    pairs = [(site, _build_adapter(host, site, swap, trackers, images)) for site in sites]
    if swap.keep_projections and not any(adapter.has_projections for _, adapter in pairs):
        raise KanmixError(
            "keep_projections=True has nothing to keep: no chosen site is an attention with value and "
            f"output projections. {sites[0].name} is a {type(sites[0].module).__name__}."
        )
    outlines: dict[Adapter, Outline] = {}
    for site, adapter in pairs:
        if isinstance(adapter, Replacement):
            heir = heir_of(site, swap.mixer) if swap.inherit else None
            outlines[adapter] = Outline(site.module, adapter, site.rule.projections, heir)
            adapter.register_load_state_dict_pre_hook(outlines[adapter].translate)
    before, sizes = _count(host), [_count(site.module) for site in sites]
    with contextlib.ExitStack() as undo:
        for embedding, tracker in trackers.items():
            undo.enter_context(embedding.register_forward_hook(tracker))
            owner = next(module for module in host.modules() if embedding in module.children())
            _override(undo, owner, "__setattr__", keep_tracking)
        for site, adapter in pairs:
            _attach(undo, site, adapter)
        removed = _remove_orphans(undo, host, sites)
        _check_runs(host, images, pairs)
        note_swap(host, swap, [site.name for site in sites])
        note_swap_in_timm(host, swap, [site.name for site in sites])
        undo.pop_all()
    for _, adapter in pairs:
        if isinstance(adapter, Inside):
            adapter.is_checked = True
    HostInit.install(host, outlines)
    for holder in {holder for site in sites for holder in ancestors(host, site.name)}:
        HostTrain.install(holder)
    rows = [
        SwappedSite(s.name, s.width, s.grid, size, _count(host.get_submodule(s.name)), new.has_projections)
        for (s, new), size in zip(pairs, sizes, strict=True)
    ]
    return SwapReport(rows, removed, before, _count(host))


def _check_arguments(host: nn.Module, swap: Swap) -> None:
    scale = swap.output_scale
    if not isinstance(host, nn.Module):
        raise KanmixError(f"The host must be a torch.nn.Module, not a {type(host).__name__}.")
    if scale is not None and not (isinstance(scale, Real) and math.isfinite(scale)):
        raise KanmixError(f"output_scale must be a finite number or None, not {scale!r}.")
    if swap.graft and (swap.keep_projections or swap.context or scale is not None):
        raise KanmixError(
            "A graft takes neither keep_projections nor output_scale nor context: the old mixer stays whole, and the "
            "new one's scale starts at zero."
        )
    if swap.inherit and (swap.graft or swap.keep_projections or swap.context or scale is not None):
        raise KanmixError(
            "With inherit, the new mixer starts as the old one, so it takes no graft, keep_projections, "
            "output_scale or context."
        )


def _build_adapter(
    host: nn.Module, site: Site, swap: Swap, trackers: dict[nn.Module, GridTracker], images: Tensor
) -> Adapter:
    if hasattr(site.module, INNER) and not swap.graft:
        raise KanmixError(f"{site.name} is swapped already, and can only take a graft beside it.")
    projections = site.rule.projections(site.module) if swap.keep_projections else None
    width = site.width if projections is None else projections.value.out_features
    like = next(site.block.parameters(), images)
    cfg = swap.mixer
    mixer = inherited(site, cfg) if swap.inherit else build_mixer(cfg, width, site.grid, site.index)
    mixer = mixer.to(like.device, like.dtype)
    start = float(_is_silent(mixer, like, width, site)) if swap.graft else swap.output_scale
    scale = None if start is None else like.new_full((width,), start)
    source = site.rule.grid_argument if site.embedding is None else trackers[site.embedding]
    context = Context(width, site.prefix).to(like.device, like.dtype) if swap.context else None
    kind = Adapter if swap.graft else Inside if isinstance(mixer, InnerAttention) else Replacement
    adapter = kind(site, source, mixer, scale, projections, context)
    adapter.is_new = not swap.inherit
    for module in set(adapter.modules()) - set(site.module.modules()):
        module.training = host.training
    return adapter


@torch.no_grad()
def _is_silent(mixer: nn.Module, like: Tensor, width: int, site: Site) -> bool:
    """Whether it starts at zero by itself. Behind a scale of zero, neither would ever get a gradient."""
    if min(site.grid) == 1 or all(parameter.any() for parameter in mixer.parameters()):
        return False
    noise = torch.randn(2, width, *site.grid, generator=torch.Generator().manual_seed(0), device="cpu")
    with evaluating(mixer):
        return not mixer(noise.to(like)).any()


def _attach(undo: contextlib.ExitStack, site: Site, adapter: Adapter) -> None:
    rule = site.rule
    if isinstance(adapter, Inside):
        _add(undo, site.module, INNER, adapter)
        use_fused_attention(undo, site.module)
        return _override(undo, site.module, "forward", attend_inside)
    undo.enter_context(tell_of_windows(site))
    if rule.method is not None:
        _override(undo, site.block, rule.method, mix_whole_map, rule.attribute)
    if isinstance(adapter, Replacement):
        path, _, name = rule.attribute.rpartition(".")
        return _replace(undo, site.block.get_submodule(path), name, adapter)
    _add(undo, site.module, GRAFT, adapter)
    if rule.method is None:
        undo.enter_context(site.module.register_forward_hook(add_graft, prepend=True, with_kwargs=True))
    if isinstance(site.module, nn.Sequential):
        _override(undo, site.module, "__iter__", layers_but_the_graft)


def _add(undo: contextlib.ExitStack, site: nn.Module, name: str, adapter: Adapter) -> None:
    site.add_module(name, adapter)  # inside the site, so that whatever copies that takes it along
    undo.callback(delattr, site, name)


def _replace(undo: contextlib.ExitStack, owner: nn.Module, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _override(
    undo: contextlib.ExitStack, owner: Any, method: str, by: Callable[..., Any], *bound: str
) -> None:
    if getattr(owner, "overridden_by", None) is not by:
        _replace(undo, owner, "__class__", overriding(owner.__class__, method, by, *bound))


def _remove_orphans(undo: contextlib.ExitStack, host: nn.Module, sites: Sequence[Site]) -> list[str]:
    """Remove shared parameters that have lost their last reader: DDP fails on one without a gradient."""
    names = {module: name for name, module in host.named_modules()}
    removed = []
    for site in sites:
        for owner in ancestors(host, site.name):
            for name in site.rule.shared:
                shared = getattr(owner, name, None)
                if isinstance(shared, nn.Module) and _count(shared) and _is_all_replaced(owner):
                    removed.append(f"{names[owner]}.{name}".lstrip("."))
                    _replace(undo, owner, name, None)
    return removed


def _is_all_replaced(module: nn.Module) -> bool:
    return all(isinstance(site.module, Replacement) for site in find_sites(module))


def _check_runs(host: nn.Module, images: Tensor, pairs: Sequence[tuple[Site, Adapter]]) -> None:
    mixers = {host.get_submodule(site.name): adapter.mixer for site, adapter in pairs}
    calls: Counter[nn.Module] = Counter()

    def keeps_shape(mixer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if not torch.is_tensor(output) or output.shape != inputs[0].shape:
            raise KanmixError(f"{type(mixer).__name__} must return a tensor of its input's shape.")

    with contextlib.ExitStack() as hooks:
        for module in [*mixers, *mixers.values()]:
            hooks.enter_context(module.register_forward_pre_hook(lambda called, _: calls.update([called])))
        for mixer in mixers.values():
            hooks.enter_context(mixer.register_forward_hook(keeps_shape))
        try:
            run_quietly(host, images)
            if not all(0 < calls[site] == calls[mixer] for site, mixer in mixers.items()):
                raise KanmixError(
                    "A graft must run once with its site, so the block may not call the site's `forward` "
                    "directly, nor may the site loop over its children."
                )
        except Exception as error:
            raise KanmixError(
                f"{type(host).__name__} does not run with the new mixers, so the change was undone. "
                f"{type(error).__name__}: {error}"
            ) from error


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
