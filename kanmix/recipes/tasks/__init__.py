"""The tasks: classes, boxes and masks. Whatever differs between them is asked of one of these objects."""

from mmengine.config import Config

from .base import Task
from .boxes import Boxes
from .classes import Classes
from .imitation import Imitation
from .masks import Masks

__all__ = ["TASKS", "Imitation", "Task", "task_of"]

#: By the name that a description of data has for each.
TASKS: dict[str, Task] = {task.name: task for task in (Classes(), Boxes(), Masks())}


def task_of(cfg: Config) -> Task:
    """By the library that the config is written for."""
    scope = cfg.get("default_scope")
    task = next((task for task in TASKS.values() if task.scope == scope), TASKS["classes"])
    task.import_library()
    return task
