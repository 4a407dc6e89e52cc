"""The jobs behind the commands."""

from ..extras import require

require("train")
