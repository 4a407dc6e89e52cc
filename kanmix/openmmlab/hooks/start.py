"""What a run starts from."""

from typing import Any

from mmengine.hooks import Hook

from ...checkpoints.settings import VERSION_KEY
from ...version import __version__


def takes_a_checkpoint(runner: Any) -> bool:
    """Whether the run resumes, or loads the whole model."""
    return bool(runner._load_from or runner.cfg.get("init_from"))


class StartHook(Hook):
    """Spares a run that takes a checkpoint its backbone's `init_cfg`, whose source may be gone or out of reach."""

    priority = "HIGHEST"

    def before_run(self, runner: Any) -> None:
        backbone = getattr(runner.bare_model, "backbone", None)
        if takes_a_checkpoint(runner) and hasattr(backbone, "is_init"):
            backbone.is_init = True  # type: ignore[union-attr]

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][VERSION_KEY] = __version__
