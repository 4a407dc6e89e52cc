"""Arguments that several commands take."""

import argparse
import ast
import dataclasses
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from ..errors import KanmixError
from ..literals import literal

CONFIG_HELP = "a config file, or the name of a shipped config (see `kanmix list`)"
HOST_HELP = "a name in timm, or a model of timm or transformers as hf-hub:ORG/NAME or local-dir:DIR"
MIXER_HELP = 'a mixer\'s name (see `kanmix list`), or a dict such as "dict(type=SepConv, kernel_size=5)"'


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        type=_setting,
        action=_MergeOptions,
        metavar="KEY=VALUE",
        help='override settings of the config, e.g. model.backbone.drop_path_rate=0.2 or key="[a,b]"',
    )


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"it takes KEY=VALUE pairs, not {text!r}")
    return key, value


class _MergeOptions(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: Any = None
    ) -> None:
        earlier = getattr(namespace, self.dest) or {}
        setattr(namespace, self.dest, {**earlier, **{key: read_value(text) for key, text in values}})


def _holds_a_dict(text: str) -> bool:
    return bool(re.match(r"[\s(\[]*(\{|dict\()|\s*\[.*(\{|dict\()", text))


def read_part(text: str) -> Any:
    """The name of a mixer or a basis, or its dict in either of Python's spellings."""
    if not _holds_a_dict(text):
        return text
    try:
        return literal(ast.parse(text.strip(), mode="eval"))
    except (SyntaxError, TypeError, ValueError):
        raise KanmixError(f"{text!r} is not a Python dict of plain values.") from None


def read_value(text: str) -> Any:
    """A value as mmengine reads it on a command line, or a dict."""
    if _holds_a_dict(text) or not importlib.util.find_spec(
        "mmengine"
    ):  # without it, the command names its extra
        return read_part(text)
    from mmengine.config import DictAction

    try:
        return DictAction._parse_iterable(text)
    except (AssertionError, RecursionError):
        raise KanmixError(
            f"Cannot read the value {text!r}. Check its brackets, or put it in a config."
        ) from None


def add_amp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: in training, on a GPU that has bfloat16)",
    )


def add_what_stays(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-projections",
        action=argparse.BooleanOptionalAction,
        help="keep an attention's value and output projections (default: wherever there are any)",
    )
    parser.add_argument(
        "--inherit",
        action="store_true",
        help="start each mixer from the one that it replaces: NearFarAttention from attention, KANConv from a "
        "depthwise convolution. All sites change by default, and nothing is distilled",
    )


def add_metric(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        type=str.lower,
        metavar="NAME",
        help="the figure that counts: top1, f1 or balanced for classes; ap50 or ap for boxes; miou, dice or mdice "
        "for masks (default: the first, but dice for one class against a background)",
    )


def add_folds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folds", type=int, metavar="K", help="cross-validate on K folds of the training images of --data"
    )


def add_data_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data-format", metavar="NAME", help="how to read a folder that can be read in two ways"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="e.g. cpu or cuda:1 (default: a GPU if there is one)")


def add_trained(parser: argparse.ArgumentParser) -> None:
    """The fields of `TrainedOptions`."""
    parser.add_argument("source", metavar="RUN", help=f"a run's folder; or {CONFIG_HELP}")
    parser.add_argument(
        "checkpoint", nargs="?", metavar="CHECKPOINT", help="the weights (default: the run's best)"
    )
    parser.add_argument(
        "--other-size",
        action="store_true",
        help="allow another input size than the checkpoint was trained for",
    )
    add_cfg_options(parser)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder of your own, in place of the config's data"
    )
    add_data_format(parser)
    parser.add_argument(
        "--work-dir", metavar="DIR", help="where logs and checkpoints go (default: under work_dirs/)"
    )
    add_amp(parser)
    parser.add_argument("--no-pin-memory", action="store_true", help="do not pin the dataloaders' memory")
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="job launcher"
    )
    parser.add_argument(
        "--local_rank", "--local-rank", type=int, default=0, help="set by torch.distributed.launch"
    )


def run_options(options_class: Any, args: argparse.Namespace) -> Any:
    if args.launcher != "none":  # other libraries take it to mean that there are several processes
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    return as_options(options_class, args)


def as_options(options_class: Any, args: argparse.Namespace) -> Any:
    return options_class(
        **{field.name: getattr(args, field.name) for field in dataclasses.fields(options_class)}
    )
