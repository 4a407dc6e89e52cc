"""Finding, reading and writing configs."""

import copy
import difflib
import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from .. import plugins
from ..checkpoints import upgrade
from ..checkpoints.run_folder import CONFIG, is_run
from ..checkpoints.settings import nested_dicts
from ..errors import KanmixError, unknown
from ..extras import require
from ..plugins import SNAPSHOT, Plugins
from ..shipped import CONFIG_ROOT, shipped_configs

#: The key under which a config holds its `Plugins`. It is saved as their digest.
_PLUGINS = "kanmix_plugins"
LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
#: The top-level keys that a run reads. Any other is only a variable of the config file.
SETTINGS = (set(inspect.signature(Runner.__init__).parameters) - {"self", "cfg"}) | {
    "activation_checkpointing",
    "compile",
    "cuda_graphs",
    "custom_imports",
    "efficient_conv_bn_eval",
    "find_unused_parameters",
    "headline_metric",
    "init_from",
    "memory_for_images",
    "model_wrapper_cfg",
    "refuse_volumes",
    "runner_type",
    "sync_bn",
    "tta_model",
    "tta_pipeline",
}


def find_config(name: str | os.PathLike[str]) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if is_run(path):
        return path / CONFIG
    if len(path.parts) > 1:
        raise KanmixError(f"There is no config file {path / CONFIG if path.is_dir() else path}.")
    if path.name.removesuffix(".py") not in shipped:
        raise unknown("config", str(name), shipped)
    return shipped[path.name.removesuffix(".py")]


def _find_base(name: str, child: str, find_others: Any = Config._get_cfg_path) -> tuple[str, str | None]:
    """Reads `_base_ = ['kanmix::NAME']`, by a config's name or its path under configs/."""
    package, _, path = name.partition("::")
    # mmengine finds the same file, but first spends a second on the package's whole index of models.
    if package in ("mmpretrain", "mmdet", "mmseg") and (spec := find_spec(package)):
        file = Path(spec.origin or "").parent / ".mim/configs" / path
        if file.is_file():
            return str(file), package
    if package != "kanmix":
        return find_others(name, child)
    if "/" in path:
        return str(CONFIG_ROOT / path), None
    return str(shipped_configs().get(Path(path).stem) or find_config(path)), None


Config._get_cfg_path = staticmethod(_find_base)  # mmengine's own knows a fixed list of packages


def load_config(name: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file, a run's config or a shipped one, and apply overrides such as {'model.backbone.arch': ...}."""
    path = find_config(name)
    sys.path += [str(folder) for folder in _module_folders(path) if str(folder) not in sys.path]
    try:
        cfg = Config.fromfile(str(path), import_custom_modules=False)
        upgrade.settings(cfg._cfg_dict, cfg.text or "")
        _find_plugins(cfg)
    except Exception as error:  # a config is the user's code, and can raise anything
        cause: BaseException = error
        while deeper := cause.__cause__ or (isinstance(cause, ImportError) and cause.__context__):
            cause = deeper
        for package, extra in (("mmdet", "det"), ("mmseg", "seg")):
            if package in str(cause):
                require(extra, path.stem)
        raise KanmixError(f"Cannot read the config {path}: {type(cause).__name__}: {cause}") from error
    for key in cfg.keys() - SETTINGS:
        near = difflib.get_close_matches(key, SETTINGS, n=1, cutoff=0.9)
        if near and not key.startswith(near[0] + "_"):
            raise KanmixError(f"{path} sets {key!r}, which nothing reads. Did you mean {near[0]!r}?")
    apply_options(cfg, options)
    return cfg


def _module_folders(config: Path) -> list[Path]:
    """As under `python script.py`, a user's modules are found beside the config, or here."""
    folders = config.resolve().parent, Path.cwd().resolve()
    return [folder for folder in folders if not folder.is_relative_to(CONFIG_ROOT)]


def _find_plugins(cfg: Config) -> None:
    """Read the source of what the config imports, and load it once, so that a fault in it shows now."""
    names, file = custom_imports(cfg), Path(cfg.filename).resolve()
    folders = [file.parent / SNAPSHOT, *_module_folders(file)]
    if (cfg.get("custom_imports") or {}).get("allow_failed_imports"):
        names = [name for name in names if _can_import(name, folders)]
    found = plugins_of(cfg).over(Plugins.find(names, folders))
    set_plugins(cfg, plugins.requested.get().over(found))
    with plugins.loaded(plugins_of(cfg)):
        pass


def _can_import(name: str, folders: Sequence[Path]) -> bool:
    with suppress(KanmixError), plugins.loaded(Plugins.find([name], folders)):
        return True
    return False


def plugins_of(cfg: Config) -> Plugins:
    found = cfg.get(_PLUGINS)
    return found if isinstance(found, Plugins) else Plugins()


def set_plugins(cfg: Config, found: Plugins) -> None:
    """The config holds their source from now on, and once it is saved, it imports them by name."""
    if found.modules:
        cfg[_PLUGINS] = found
    for name in found.modules:
        add_import(cfg, name)


def add_import(cfg: Config, module: str) -> None:
    imports = list(dict.fromkeys([*custom_imports(cfg), "kanmix", module]))
    cfg.custom_imports = {**(cfg.get("custom_imports") or {}), "imports": imports}


def apply_options(cfg: Config, options: Mapping[str, Any] | None) -> None:
    for key, value in (options or {}).items():
        if (setting := key.split(".")[0]) not in SETTINGS:
            if setting in cfg:
                raise KanmixError(
                    f"{setting!r} is only a variable of the config file, so overriding it changes nothing. "
                    "Override the setting that uses it, such as model.* or train_dataloader.dataset.*."
                )
            raise unknown("setting", setting, SETTINGS)
        try:
            _assign(cfg, key.split("."), value)
        except (IndexError, TypeError, ValueError) as error:
            raise KanmixError(f"Cannot set {key}: {error}") from error
        if setting == "custom_imports":
            _find_plugins(cfg)


def _assign(part: Any, names: list[str], value: Any) -> None:
    """Unlike mmengine's merging, a dict replaces the old one: a new mixer must not inherit its arguments."""
    if not isinstance(part, Config | dict | list):
        raise TypeError(f"{part!r} has no {names[0]!r}. Set it as a whole, to a dict(...).")
    name: Any = int(names[0]) if isinstance(part, list) else names[0]
    if names[1:]:
        # A copy: configs often use one dict in two places, and an option changes only the one that it names.
        inner = copy.deepcopy(part[name] if isinstance(part, list) else part.get(name))
        _assign(inner := {} if inner is None else inner, names[1:], value)
        value = inner
    part[name] = value


def custom_imports(cfg: Config) -> list[str]:
    named = (cfg.get("custom_imports") or {}).get("imports") or []
    return [named] if isinstance(named, str) else list(named)


def with_formatting(cfg: Config, enabled: bool) -> Config:
    """A copy whose `pretty_text` does or does not go through yapf, which takes most of a second."""
    cfg = copy.deepcopy(cfg)
    object.__setattr__(cfg, "_format_python_code", enabled)  # a plain assignment would add a setting
    return cfg


def config_text(cfg: Config, **overrides: Any) -> str:
    """The source of a config that reads back to the same values."""
    for part in nested_dicts(cfg.to_dict()):
        # mmengine quotes keys without escaping them, so one from a data file could become code.
        if odd := [key for key in part if isinstance(key, str) and repr(key) != f"'{key}'"]:
            raise KanmixError(f"The key {odd[0]!r} cannot be written into a config.")
    cfg = with_formatting(cfg, True)
    cfg.merge_from_dict(overrides)
    # mmengine would expand '{{ ... }}' in a class name or a path. It only occurs inside strings.
    return cfg.pretty_text.replace("{{", r"\x7b\x7b")
