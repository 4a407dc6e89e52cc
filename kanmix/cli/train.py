"""Train a model from a config, or on a folder of images."""

import argparse

from ._shared import (
    CONFIG_HELP,
    HOST_HELP,
    MIXER_HELP,
    add_cfg_options,
    add_folds,
    add_metric,
    add_run_arguments,
    add_what_stays,
    read_value,
    run_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        help=f"{CONFIG_HELP}, or a run's folder; default: one that suits --data, or else digits",
    )
    parser.add_argument(
        "--host",
        metavar="NAME",
        help=f"fine-tune a pretrained model: {HOST_HELP}",
    )
    parser.add_argument(
        "--size",
        type=int,
        help="the side of the images (default: a host's own, or derived); for boxes and masks, their longer side",
    )
    parser.add_argument("--mixer", type=read_value, metavar="M", help=MIXER_HELP)
    parser.add_argument(
        "--where",
        nargs="+",
        metavar="GLOB",
        help="the host's blocks to change, e.g. 'blocks.[0-2]' or '*' (default: every other one; with --graft, all)",
    )
    parser.add_argument(
        "--graft", action="store_true", help="put the mixers beside the host's own, which stay"
    )
    add_what_stays(parser)
    parser.add_argument("--epochs", type=int, help="train this long; the learning-rate schedule follows")
    parser.add_argument(
        "--init",
        metavar="RUN",
        help="fine-tune a run or a checkpoint, with a new head; with --host, its weights",
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        metavar="CHECKPOINT",
        help="continue a run, by default from its latest",
    )
    parser.add_argument(
        "--mirror",
        action="store_true",
        help="also train on mirror images, where left and right do not matter",
    )
    parser.add_argument("--no-validate", action="store_true", help="do not validate during training")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the total batch"
    )
    parser.add_argument(
        "--no-persistent-workers", action="store_true", help="start new loader workers each epoch"
    )
    add_metric(parser)
    add_folds(parser)
    add_run_arguments(parser)
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..recipes.options import TrainOptions
    from ..runs.train import train_with

    train_with(run_options(TrainOptions, args))
