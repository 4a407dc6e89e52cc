"""Arguments that several commands take."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import Any

from mmengine.config import DictAction

CONFIG_HELP = "a config file, or the name of a shipped config (see `kanmix list`)"


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=_MergeOptions,
        metavar="KEY=VALUE",
        help='override settings of the config, e.g. model.backbone.drop_path_rate=0.2 or key="[a,b]"',
    )


class _MergeOptions(DictAction):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: Any = None
    ) -> None:
        for value in values:
            if "=" not in value:
                parser.error(f"--cfg-options takes KEY=VALUE pairs, not {value!r}")
        super().__call__(parser, namespace, values, flag)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder of your own, in place of the config's data"
    )
    parser.add_argument(
        "--work-dir", metavar="DIR", help="where logs and checkpoints go (default: under work_dirs/)"
    )
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument("--no-pin-memory", action="store_true", help="do not pin the dataloaders' memory")
    add_cfg_options(parser)
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="job launcher"
    )
    parser.add_argument(
        "--local_rank", "--local-rank", type=int, default=0, help="set by torch.distributed.launch"
    )


def run_options(options_class: Any, args: argparse.Namespace) -> Any:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    return as_options(options_class, args)


def as_options(options_class: Any, args: argparse.Namespace) -> Any:
    return options_class(
        **{field.name: getattr(args, field.name) for field in dataclasses.fields(options_class)}
    )
