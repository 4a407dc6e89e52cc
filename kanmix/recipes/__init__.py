"""From a task, a backbone and a description of the data to one config; and from a run back to its model."""

from ..extras import require

require("train")
