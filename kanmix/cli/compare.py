"""Train mixers, configs or timm models on equal terms, and tabulate accuracy against cost."""

import argparse
import re
from pathlib import Path
from typing import Any

from ._shared import (
    CONFIG_HELP,
    MIXER_HELP,
    add_amp,
    add_cfg_options,
    add_data_format,
    add_folds,
    add_metric,
    as_options,
    read_value,
)


def _labelled(text: str) -> tuple[str, Any]:
    labelled = re.fullmatch(r"([^=({\[]+)=(.+)", text, re.DOTALL)
    return (labelled[1], read_value(labelled[2])) if labelled else (text, read_value(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "configs",
        nargs="*",
        metavar="CONFIG",
        help=f"{CONFIG_HELP}, or a timm model; default: what `kanmix train --data` takes",
    )
    parser.add_argument(
        "--mixers",
        nargs="+",
        action="extend",
        type=_labelled,
        default=[],
        metavar="[LABEL=]M",
        help=f"a row for each: {MIXER_HELP}, or a timm model",
    )
    add_data_format(parser)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder of your own, in place of the configs' data"
    )
    parser.add_argument("--seeds", type=int, help="runs of each config (default: 3, or 1 in each fold)")
    parser.add_argument(
        "--lr",
        nargs="+",
        type=float,
        default=(),
        metavar="RATE",
        help="give each config its best of these rates, found on a held-out part of the training images",
    )
    parser.add_argument(
        "--tune-epochs", type=int, metavar="N", help="choose among the rates by runs this short"
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="runs at a time (default: one for each GPU, or else core)"
    )
    parser.add_argument(
        "--held-out",
        action="store_true",
        help="score on that held-out part, and leave the validation images unseen",
    )
    parser.add_argument("--epochs", type=int, help="train every config this long")
    add_metric(parser)
    add_folds(parser)
    add_amp(parser)
    parser.add_argument(
        "--work-dir", type=Path, metavar="DIR", help="default: work_dirs/compare_<data folder>"
    )
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..runs.compare.run import CompareOptions, compare

    compare(as_options(CompareOptions, args))
