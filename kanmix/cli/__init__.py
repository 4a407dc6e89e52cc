"""The `kanmix` command. Each public module here is a subcommand, with `add_arguments` and `run`.

Only `run` imports the library, so that `--help` answers at once.
"""

import argparse
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Sequence

from ..errors import KanmixError
from ..plugins import requesting
from ..process import load_library
from ..version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kanmix", description="KAN token mixers and the ViK backbone.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f".{found.name}", __name__)
            command = commands.add_parser(found.name, help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.add_argument(
                "--plugin",
                action="append",
                default=[],
                metavar="FILE_OR_MODULE",
                help="import this first, for its mixers, bases and swap rules; it may be repeated",
            )
            command.set_defaults(run=module.run)
    return parser


def _explained(error: BaseException) -> str | None:
    """What to tell the user, or None if the error is no fault of theirs."""
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
        return (
            "Out of memory. Lower the batch size (--cfg-options train_dataloader.batch_size=N), the input size or the "
            f"model's size, or set model.backbone.with_cp=True.\n{str(error).partition(chr(10))[0]}"
        )
    return None if isinstance(error, RuntimeError) else str(error)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        load_library()
        with requesting(vars(args).pop("plugin")):
            args.run(args)
    except (KanmixError, OSError, MemoryError, RuntimeError) as error:
        message = _explained(error)
        if message is None or os.environ.get("KANMIX_DEBUG"):
            raise
        print(f"kanmix: error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print(f"\nInterrupted. {interruption}".rstrip(), file=sys.stderr)
        return 130
    return 0
