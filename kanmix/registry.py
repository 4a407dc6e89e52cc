"""The registries of bases and mixers, and building from them with every argument checked."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import nn

from .errors import KanmixError, check_int, check_size, unknown

#: A registered name, or a dict of `type` and arguments.
PartConfig = str | Mapping[str, Any]

#: Saved models rely on these without naming them all, so replacing one takes `force=True`.
_RESERVED_MIXERS = {
    *("MultiPatchRBFKAN", "PatchKAN", "PatchMLP", "AxisMixer", "LowRankGlobal"),
    *("MultiPatchRBFKANPlus", "ContrastConv"),
    *("Identity", "Pooling", "DepthwiseConv", "SepConv", "Attention"),
}


def as_config(cfg: PartConfig, default_type: str | None = None) -> dict[str, Any]:
    """A fresh dict for `cfg`, with `default_type` where it names no type."""
    if isinstance(cfg, str):
        return {"type": cfg}
    if not isinstance(cfg, Mapping):
        raise KanmixError(f"Expected a name or a dict such as dict(type=...), not {cfg!r}.")
    return dict(cfg) if default_type is None else {"type": default_type, **cfg}


def check_arguments(factory: Callable[..., Any], given: Iterable[str]) -> None:
    """Raise unless `factory` takes every argument in `given`, and needs no other."""
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    given = list(given)
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in given:
            if name not in named:
                raise unknown(f"{factory.__name__} argument", name, named)
    missing = [name for name, p in named.items() if p.default is p.empty and name not in given]
    if missing:
        raise KanmixError(f"{factory.__name__} needs the argument {missing[0]!r}.")


class Registry:
    """Classes or functions by name, with the interface of mmengine's `Registry`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.module_dict: dict[str, Callable[..., Any]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.module_dict

    def __len__(self) -> int:
        return len(self.module_dict)

    def __repr__(self) -> str:
        return f"Registry({self.name!r}: {', '.join(sorted(self.module_dict))})"

    def get(self, name: str) -> Callable[..., Any] | None:
        return self.module_dict.get(name)

    def register_module(
        self, name: str | Sequence[str] | None = None, force: bool = False, module: Any = None
    ) -> Any:
        """A decorator that registers a class or function, or with `module` a plain call that does.

        Args:
            name: one name or several. By default, its own.
            force: replace what has that name. Most shipped mixers give up their names without it, so that a new
                release breaks no one's plug-in.
        """
        if not (name is None or isinstance(name, Sequence)):
            raise TypeError(
                f"name must be a string or several, not {name!r}. Write @register_module() with brackets."
            )

        def register(factory: Any) -> Any:
            if not callable(factory):
                raise TypeError(f"A {self.name} must be a class or a function, not {factory!r}.")
            for each in [name] if isinstance(name, str) else name or [factory.__name__]:
                if not (force or self._is_free(each)):
                    raise KeyError(
                        f"The {self.name} {each} is already registered, by {self.module_dict[each].__module__}. "
                        "Choose another name, or pass force=True."
                    )
                self.module_dict[each] = factory
            return factory

        return register if module is None else register(module)

    def _is_free(self, name: str) -> bool:
        return name not in self or (
            name not in _RESERVED_MIXERS and shipped_family(self.get(name)) is not None
        )

    def find(self, config: Mapping[str, Any]) -> Callable[..., Any]:
        """The class or function that the config's type names."""
        if "type" not in config:
            allowed = ", ".join(sorted(self.module_dict))
            raise KanmixError(f"The {self.name} config {config!r} has no 'type'. Allowed: {allowed}.")
        kind = config["type"]
        factory = kind if callable(kind) else self.get(str(kind))
        if factory is None:
            raise unknown(f"{self.name} type", kind, self.module_dict)
        return factory

    def build(self, cfg: PartConfig, default_args: Mapping[str, Any] | None = None) -> Any:
        arguments = {**(default_args or {}), **as_config(cfg)}
        factory = self.find(arguments)
        del arguments["type"]
        check_arguments(factory, arguments)
        return factory(**arguments)


BASES = Registry("basis")
MIXERS = Registry("mixer")


def shipped_family(factory: object) -> str | None:
    """The folder or file of `kanmix.mixers` that a mixer comes from, if it is one of ours."""
    place = str(getattr(factory, "__module__", "")).split(".")
    return place[2] if place[:2] == [__package__, "mixers"] else None


def list_mixers() -> list[str]:
    """The names of all registered mixers, your own among them, in alphabetical order.

    Examples:
        >>> "Pooling" in kanmix.list_mixers()
        True
    """
    return sorted(MIXERS.module_dict)


def with_defaults(cfg: PartConfig, default_type: str | None = None, **defaults: Any) -> dict[str, Any]:
    """A mixer's config, with those of `defaults` that its type declares and that it does not set."""
    config = as_config(cfg, default_type)
    factory = MIXERS.find(config)
    return {name: defaults[name] for name in defaults.keys() & inspect.signature(factory).parameters} | config


def _build_with(registry: Registry, cfg: PartConfig, **fixed: Any) -> nn.Module:
    config = as_config(cfg)
    if twice := fixed.keys() & config.keys():
        raise KanmixError(
            f"Leave {min(twice)!r} out of the {registry.name} config: the layer around it sets it."
        )
    return registry.build({**config, **fixed})


def build_mixer(
    cfg: PartConfig, dim: int, grid_size: int | tuple[int, int], block_index: int = 0
) -> nn.Module:
    """Build a mixer, a module from (B, dim, H, W) to the same shape.

    Args:
        cfg: a registered name, or a dict of `type` and arguments.
        dim: the number of channels.
        grid_size: the side, or (H, W), of the map that it is built for. It runs on any other too.
        block_index: the place of its block in the backbone, from 0. A mixer that declares an argument
            of this name receives it, unless `cfg` sets it.

    Examples:
        >>> mixer = kanmix.build_mixer(dict(type="DepthwiseConv", kernel_size=5), dim=16, grid_size=14)
        >>> mixer(torch.randn(2, 16, 9, 11)).shape
        torch.Size([2, 16, 9, 11])
    """
    config = with_defaults(cfg, block_index=check_int("block_index", block_index, minimum=0))
    return _build_with(
        MIXERS, config, dim=check_int("dim", dim), grid_size=check_size("grid_size", grid_size)
    )


def takes_channels_last(*mixers: nn.Module) -> bool:
    """Whether every one of these may be given channels-last maps. A user's mixer may call view()."""
    return all(isinstance(mixer, nn.Identity) or getattr(mixer, "any_layout", False) for mixer in mixers)


def build_basis(cfg: PartConfig, in_features: int) -> nn.Module:
    """Build a basis, a module from (..., in_features) to (..., in_features, num_bases)."""
    return _build_with(BASES, cfg, in_features=in_features)
