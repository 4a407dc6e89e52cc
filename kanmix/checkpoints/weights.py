"""Loading weights: all of them, or none."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn

from ..errors import KanmixError, listing
from ..kan.form import state_after_forms
from ..kan.layer import form_keys
from ..mixers import Pooling
from ..mixers.kan.low_rank import LowRankGlobal, resample_factors
from .file import read_checkpoint, select_weights
from .foreign_keys import from_authors_keys, from_poolformer_keys, has_authors_keys, poolformer_library
from .upgrade.norms import saved_norm

_MIXER = re.compile(r"stages\.\d+\.blocks\.\d+\.mixer(\.|$)")


def load_weights(
    model: nn.Module,
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    new_head: bool = False,
    new_mixers: bool = False,
    ema: bool = True,
    prefix: str | None = None,
) -> None:
    """Fill a timm or mmpretrain classifier, a backbone or a mixer from a file or a state dict.

    It reads our checkpoints, safetensors and bare state dicts, with or without the prefixes `module.`,
    `backbone.` and `_orig_mod.`. A ViK also takes the keys of the authors' release, and PoolFormer's from timm
    or mmpretrain. Global mappings are fitted to the model's input size and the stem to its channels, and a KAN
    layer takes the form that it had after refining or pruning. A tensor that is missing, misshapen or has no
    place is an error, and then nothing changes.

    Args:
        new_head: keep the model's own head, and ignore the checkpoint's.
        new_mixers: keep a ViK's own mixers, and ignore the checkpoint's.
        ema: take the averaged weights, where the checkpoint has them.
        prefix: take only the keys that start with this.

    Examples:
        >>> poolformer = timm.create_model("poolformer_s12")
        >>> kanmix.load_weights(kanmix.ViK("small", mixer="Pooling"), poolformer.state_dict())
        >>> kanmix.load_weights(kanmix.ViK("plus_small"), poolformer.state_dict(), new_mixers=True)
    """
    checkpoint = source if isinstance(source, Mapping) else read_checkpoint(source)
    origin = "The checkpoint" if isinstance(source, Mapping) else str(source)
    weights = _offered_weights(select_weights(checkpoint, ema), model, prefix, origin)
    if new_mixers:
        _check_mixers_can_learn(model)

    def is_new(name: str) -> bool:
        return (new_head and name.startswith("head.")) or (new_mixers and bool(_MIXER.match(name)))

    weights = _in_our_keys(weights, model, new_head, new_mixers, origin)
    weights = {name: value for name, value in weights.items() if not is_new(name)}
    state = _fit(weights, model)
    keys = _shared_names(state)
    wanted = {name: state[key] for name, key in keys.items() if not is_new(name)}
    _check_fit(weights, wanted, origin)
    model.load_state_dict({**state, **{keys[name]: weights[name] for name in wanted.keys() & weights}})


def fit_while_loading(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook before `load_state_dict` that converts as `load_weights` does. What misfits is PyTorch's to report."""
    if prefix or not any(map(torch.is_tensor, state.values())):
        return
    weights = _offered_weights(state, model, None, "The checkpoint")
    weights = _in_our_keys(weights, model, False, False, "The checkpoint")
    keys = _shared_names(_fit(weights, model))
    state.clear()
    state |= {keys.get(n, n): value for n, value in weights.items() if n in keys or not _is_spare(n, keys)}


def _unwrapped(key: str) -> str:
    key = re.sub(r"^(module\.)+", "", key.replace("_orig_mod.", ""))
    return re.sub(r"^stages_(?=\d)", "stages.", key)  # timm's features_only flattens the stages


def _shared_names(keys: Iterable[str]) -> dict[str, str]:
    """Maps the name that a tensor has in every kind of model and wrapper to its key among `keys`."""
    unwrapped = {_unwrapped(key): key for key in keys}
    return {
        name if name.removeprefix("backbone.") in unwrapped else name.removeprefix("backbone."): key
        for name, key in unwrapped.items()
    }


def _offered_weights(
    state: Mapping[str, Any], model: nn.Module, prefix: str | None, origin: str
) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in state) or not any(map(torch.is_tensor, state.values())):
        raise KanmixError(f"{origin} holds no weights. Its keys: {listing(map(str, state))}.")
    if prefix:
        start = _unwrapped(prefix.removesuffix(".") + ".")
        roots = {_unwrapped(key).split(".")[0] for key in state}
        state = {
            _unwrapped(k).removeprefix(start): v for k, v in state.items() if _unwrapped(k).startswith(start)
        }
        if not state:
            raise KanmixError(f"{origin} has no key with the prefix {prefix!r}. It has: {listing(roots)}.")
    keys = _shared_names(state)
    roots = {name.split(".")[0] for name in _shared_names(model.state_dict())}
    if any(_unwrapped(key).startswith("backbone.") for key in state):  # leave necks and heads the model lacks
        keys = {n: k for n, k in keys.items() if "backbone." in k or n.split(".")[0] in roots}
    return {name: state[key] for name, key in keys.items()}


def _mixers(model: nn.Module) -> list[nn.Module]:
    """Those of a ViK. Another model has none."""
    modules = dict(model.named_modules())
    return [modules[key] for name, key in _shared_names(modules).items() if _MIXER.fullmatch(name)]


def _check_mixers_can_learn(model: nn.Module) -> None:
    if not (mixers := _mixers(model)):
        raise KanmixError(f"new_mixers=True needs a ViK, and this {type(model).__name__} holds none.")
    if any((own := list(mixer.parameters())) and not any(p.requires_grad for p in own) for mixer in mixers):
        raise KanmixError(
            "New mixers that are frozen would stay random. Load before you freeze, or put new_mixers=True in "
            "ViK's init_cfg: then frozen_stages leaves them out."
        )


def _in_our_keys(
    weights: dict[str, Any], model: nn.Module, new_head: bool, new_mixers: bool, origin: str
) -> dict[str, Any]:
    if has_authors_keys(weights):
        return from_authors_keys(weights)
    if not ((library := poolformer_library(weights)) and (mixers := _mixers(model))):
        return weights
    if not (new_mixers or all(isinstance(mixer, Pooling) for mixer in mixers)):
        raise KanmixError(
            f"{origin} is a PoolFormer, so it fills a ViK with mixer='Pooling'. To fill all but the mixers, "
            "pass new_mixers=True."
        )
    state = model.state_dict()
    own = {name: state[key] for name, key in _shared_names(state).items()}
    if library == "timm" and not new_head and any(name.startswith("head.") for name in own):
        raise KanmixError(
            f"{origin} is timm's PoolFormer, whose head norms after pooling, where ViK's norms before. To keep "
            "the model's own head, pass new_head=True."
        )
    # Many have no norm on their last map, and then the model's own stays.
    return {name: value for name, value in own.items() if name.startswith("norm.")} | from_poolformer_keys(
        weights
    )


def _fit(weights: dict[str, Any], model: nn.Module) -> dict[str, Tensor]:
    """Fit `weights` to the model in place. Returns the model's state, in the forms that it will take from them."""
    state = state_after_forms(model, _kan_forms(weights, model))
    keys = _shared_names(state)
    names = {key: name for name, key in keys.items()}
    for key, module in model.named_modules():
        if isinstance(module, LowRankGlobal):
            p, q = (names.get(f"{key}.{factor}".lstrip(".")) for factor in "pq")
            if p in weights and q in weights:
                weights[p], weights[q] = _fit_factors(weights[p], weights[q], module)
        elif (
            norm := saved_norm(module, weights, _unwrapped(f"{key}.").removeprefix("backbone."))
        ) is not None:
            state |= norm.state_dict(prefix=f"{key}.norm.")
    for name in (names[key] for key in _stem_keys(model) & names.keys()):
        if torch.is_tensor(stem := weights.get(name)) and stem.ndim == 4:
            weights[name] = adapt_input_conv(state[keys[name]].shape[1], stem, base_chans=stem.shape[1])
    return state


def _stem_keys(model: nn.Module) -> set[str]:
    """The weights that read the image: a ViK's stem, those that timm names, or a transformers model's first."""
    layers = []
    for prefix, module in model.named_modules():
        if hasattr(module, "pretrained_cfg") and (first := module.pretrained_cfg.get("first_conv")):
            layers += [f"{prefix}.{name}" for name in ([first] if isinstance(first, str) else first)]
        elif hasattr(module, "base_model_prefix"):
            convolutions = (name for name, layer in module.named_modules() if isinstance(layer, nn.Conv2d))
            layers.append(f"{prefix}.{next(convolutions, '')}")
    own = _shared_names(model.state_dict()).get("stem.weight", "")
    return {own, *(f"{layer.lstrip('.')}.weight" for layer in layers)}


def _kan_forms(weights: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """What tells the form of each refined or pruned KAN layer, under the model's own keys."""
    keys = _shared_names(form_keys(model))
    return {key: weights[name] for name, key in keys.items() if name in weights}


def _fit_factors(p: Tensor, q: Tensor, module: LowRankGlobal) -> tuple[Tensor, Tensor]:
    """A saved P and Q on the module's grid, and at its rank."""
    rank, height, width = module.p.shape
    if not (torch.is_tensor(p) and torch.is_tensor(q)) or p.shape != q.shape:
        return p, q
    if p.ndim == 2:  # the authors' release, whose models have square grids
        side = math.isqrt(p.shape[1])
        grid = (side, side) if side * side == p.shape[1] else (height, width)
        if math.prod(grid) == p.shape[1]:
            p, q = p.unflatten(1, grid), q.unflatten(1, grid)
    if p.ndim != 3 or p.shape == module.p.shape:
        return p, q
    saved_rank, saved_area = p.shape[0], p[0].numel()
    # A rank is min(the configured one, the area). If no one setting gives both ranks, the configs differ.
    if (rank > saved_rank and saved_rank < saved_area) or (rank < saved_rank and rank < height * width):
        return p, q
    p, q = resample_factors(p.cpu().double(), q.cpu().double(), height, width, module.period)
    if rank >= saved_rank:  # fresh rows of P, which zero columns of Q keep silent until they train
        fresh = module.p.detach()[saved_rank:].cpu().double()
        return torch.cat([p, fresh]), torch.cat([q, torch.zeros_like(fresh)])
    left, values, right = torch.linalg.svd(q.flatten(1).t() @ p.flatten(1))
    scale = values.sqrt()[:, None]
    return (scale * right).view(rank, height, width), (scale * left.t()).reshape(rank, height, width)


def _is_spare(name: str, wanted: Mapping[str, Any]) -> bool:
    """Whether a model may do without this tensor of a checkpoint: a head, an output norm, a dropped stage."""
    if name.startswith("out_norms."):
        return True
    if name.startswith("head."):
        return not any(key.startswith("head.") for key in wanted)
    if (part := re.match(r"norm\.|stages\.\d+\.", name)) and "stem.weight" in wanted:
        return not any(key.startswith((part[0], "norm.")) for key in wanted)
    return False


def _check_fit(weights: Mapping[str, Any], wanted: Mapping[str, Any], origin: str) -> None:
    def shape(value: Any) -> object:
        return tuple(value.shape) if torch.is_tensor(value) else type(value).__name__

    problems = {
        "Missing": [name for name in wanted if name not in weights and not name.startswith("out_norms.")],
        "Wrong shape": [
            f"{name} is {shape(weights[name])}, not {shape(value)}"
            for name, value in wanted.items()
            if name in weights and shape(weights[name]) != shape(value)
        ],
        "No place in the model": [
            name for name in weights if name not in wanted and not _is_spare(name, wanted)
        ],
    }
    lines = [f"  {kind}: {listing(names)}" for kind, names in problems.items() if names]
    if not lines:
        return
    if all(name.startswith("head.") for names in problems.values() for name in names):
        lines.append("To keep the model's own head, pass new_head=True, or train with --init.")
    elif all(_MIXER.match(name) for names in problems.values() for name in names):
        lines.append("To keep the model's own mixers, pass new_mixers=True.")
    raise KanmixError("\n".join([f"{origin} does not fit the model, so nothing was loaded.", *lines]))
