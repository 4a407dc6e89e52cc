"""One forward pass that finds each site's width and grid, and leaves no trace."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError, check_int, check_size
from ..modes import evaluating
from .adapters import adapter_of
from .calls import argument_names, grid_in, mask_in, read_call
from .hosts.transformers import image_part
from .sites import Site, Where, ancestors, find_sites, select_sites
from .windows import WINDOWS, announce_windows

_BATCH = 2
#: For hosts that do not declare their prefix tokens. More would mean that the grid is another one.
_MOST_PREFIX_TOKENS = 16


def sample_images(host: nn.Module, input_size: int | Sequence[int]) -> Tensor:
    """A batch for the host. `input_size` is a side, (H, W) or (C, H, W)."""
    if isinstance(input_size, Sequence) and not isinstance(input_size, str) and len(input_size) == 3:
        channels, input_size = check_int("input_size", input_size[0]), input_size[1:]
    else:
        channels = next((m.in_channels for m in host.modules() if isinstance(m, nn.Conv2d)), 3)
    images = torch.zeros(_BATCH, channels, *check_size("input_size", input_size))
    return images.to(next((p for p in host.parameters() if p.is_floating_point()), images))


def run_quietly(host: nn.Module, images: Tensor) -> None:
    devices = [images.device] if images.is_cuda else []
    with evaluating(host), torch.no_grad(), torch.random.fork_rng(devices):
        image_part(host)(images)


def open_sites(host: nn.Module) -> list[Site]:
    """The sites that have no new mixer yet."""
    return [site for site in find_sites(host) if adapter_of(site.module) is None]


def choose_sites(host: nn.Module, images: Tensor, where: Where) -> list[Site]:
    """The measured sites that `where` picks. It is an error if there are none, or one can take no mixer."""
    if not (sites := open_sites(host)):
        if find_sites(host):
            raise KanmixError(f"Every site of this {type(host).__name__} is swapped or grafted already.")
        kinds = sorted({type(m).__name__ for m in host.modules() if next(m.children(), None) is not None})
        raise KanmixError(
            f"No swap rule matches a block of {type(host).__name__}. It is made of: {', '.join(kinds)}. "
            "Describe its block with kanmix.register_swap_rule."
        )
    _measure_sites(host, sites, images)
    chosen = select_sites(sites, where)
    for site in chosen:
        if site.obstacle is not None:
            hint = " Leave it out with `where`." if any(other.obstacle is None for other in sites) else ""
            raise KanmixError(
                f"Cannot put a mixer at {site.name} in {type(site.block).__name__}: {site.obstacle}.{hint}"
            )
    return chosen


def tell_of_windows(site: Site) -> Any:
    """Have the block pass its `Windows` to the site, if its rule describes any. Leaving the result ends it."""
    if site.rule.windows is None:
        return contextlib.nullcontext()
    hook = functools.partial(announce_windows, site.rule.windows)
    return site.block.register_forward_pre_hook(hook, with_kwargs=True)


def _measure_sites(host: nn.Module, sites: Sequence[Site], images: Tensor) -> None:
    """Fill in each site's measurements, or its obstacle."""
    maps: list[tuple[nn.Module, torch.Size]] = []
    inside_mixers = {module for site in find_sites(host) for module in site.module.modules()}

    def note_map(conv: nn.Module, inputs: Any, output: Tensor) -> None:
        if not maps or maps[-1][1] != output.shape:  # the first convolution to make a shape defines it
            maps.append((conv, output.shape))

    def watch(site: Site, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        x, arguments = read_call(argument_names(site.module), args, kwargs)
        if not torch.is_tensor(x):
            site.obstacle = "its first argument is not the input"
        elif not site.axes:
            site.obstacle = _measure(host, site, x, arguments, output, maps)
        return output

    with contextlib.ExitStack() as stack:
        for module in host.modules():
            if isinstance(module, nn.Conv2d) and module not in inside_mixers:
                stack.enter_context(module.register_forward_hook(note_map))
        for site in sites:
            if site.rule.refusal is None:
                owner, name = (site.block, site.rule.method) if site.rule.method else (site.module, "forward")
                stack.enter_context(intercepted(owner, name, functools.partial(watch, site)))
                stack.enter_context(tell_of_windows(site))
            else:
                site.obstacle = site.rule.refusal
        try:
            run_quietly(host, images)
        except Exception as error:
            raise KanmixError(
                f"{type(host).__name__} does not run on a batch of shape {tuple(images.shape)}, so nothing "
                f"was changed. Check input_size. The host said: {type(error).__name__}: {error}"
            ) from error


@contextlib.contextmanager
def intercepted(owner: nn.Module, method: str, watch: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, a call of the method goes to `watch`, with the real method as its first argument."""
    if not callable(call := getattr(owner, method, None)):
        raise KanmixError(f"{type(owner).__name__} has no method {method!r}, which its swap rule names.")
    own = method in vars(owner)
    vars(owner)[method] = functools.wraps(call)(functools.partial(watch, call))
    try:
        yield
    finally:
        if own:
            vars(owner)[method] = call
        else:
            del vars(owner)[method]


def _measure(
    host: nn.Module,
    site: Site,
    x: Tensor,
    arguments: Mapping[str, Any],
    output: Any,
    maps: Sequence[tuple[nn.Module, torch.Size]],
) -> str | None:
    rule = site.rule
    whole = arguments[WINDOWS].join(x).shape if WINDOWS in arguments else x.shape
    site.axes = next((axes for axes in rule.forms if len(axes) == len(whole)), "")
    if not site.axes:
        return f"its input is {tuple(whole)}, and its rule expects {' or '.join(rule.forms)}"
    sizes = dict(zip(site.axes, whole, strict=True))
    site.width = sizes["C"]
    if "N" not in sizes:
        site.grid = sizes["H"], sizes["W"]
    elif rule.grid_argument is not None:
        try:
            height, width = grid_in(arguments, rule.grid_argument)
        except KeyError as missing:
            return f"it is called without the argument {missing}, which should hold its grid"
        site.grid = int(height), int(width)
    else:
        embeddings = [(conv, shape) for conv, shape in maps if shape[:2] == (sizes["B"], site.width)]
        if not embeddings:
            return f"its tokens have no grid: no convolution of width {site.width} embeds them"
        site.embedding, shape = embeddings[-1]
        site.grid = shape[2], shape[3]
    if isinstance(output, tuple) != rule.returns_tuple:
        return f"it returns a {type(output).__name__}, and its rule has returns_tuple={rule.returns_tuple}"
    shape = (output[0] if rule.returns_tuple else output).shape
    if shape != x.shape:
        return f"it changes shape, from {tuple(x.shape[1:])} to {tuple(shape[1:])}"
    return mask_in(arguments) or (_count_prefix(host, site, sizes["N"]) if "N" in sizes else None)


def _count_prefix(host: nn.Module, site: Site, tokens: int) -> str | None:
    site.prefix = tokens - site.grid[0] * site.grid[1]
    most = _MOST_PREFIX_TOKENS
    for module in ancestors(host, site.name):
        most = max(most, getattr(module, "num_prefix_tokens", 0))
        for child in module.children():  # idle in this pass, since it only drops while training
            if type(child).__name__.startswith("PatchDropout") and getattr(child, "prob", 1) > 0:
                return "patch dropout leaves its tokens without a grid; set patch_drop_rate=0"
    if 0 <= site.prefix <= most:
        return None
    reason = "some are masked out or dropped" if site.prefix < 0 else "too many are not patches"
    return f"its {tokens} tokens do not fit the {site.grid[0]}×{site.grid[1]} grid of patches: {reason}"
