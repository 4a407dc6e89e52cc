"""Swap the mixers of a pretrained model, and distil it from the original on a folder of images."""

import argparse

from ._shared import HOST_HELP, MIXER_HELP, add_what_stays, read_value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # the defaults are swap_pretrained's
    add = parser.add_argument
    add("model", help=HOST_HELP)
    add("--data", required=True, metavar="DIR", help="images, with or without train/, val/ and class folders")
    add("--out", metavar="DIR", help="where the model and report go (default: under work_dirs/)")
    add(
        "--where",
        nargs="+",
        metavar="GLOB",
        help="e.g. 'blocks.[0-2]', or '*' for all (default: every other one)",
    )
    add("--mixer", type=read_value, metavar="M", help=f"{MIXER_HELP} (default: MultiPatchRBFKANPlus)")
    add_what_stays(parser)
    add("--dry-run", action="store_true", help="measure each site on a few images; train and write nothing")
    add("--size", type=int, help="the side of the images (default: the model's own)")
    add("--checkpoint", metavar="FILE", help="your own weights for MODEL, in place of the published ones")
    add("--num-classes", type=int, help="the number of classes in --checkpoint")
    add("--steps", type=int, help="distillation steps (default: 400; with --inherit, none)")
    add("--batch-size", type=int, help="default: 16")
    add("--lr-scale", type=float, help="multiplies every learning rate (default: 1)")
    add("--max-val", type=int, help="the most validation images to use (default: 2000)")
    add("--speed-sizes", type=int, nargs="+", metavar="SIDE", help="more input sizes to time both models at")
    add("--device", help="e.g. cpu or cuda:1 (default: a GPU if there is one)")
    add("--workers", type=int, help="processes that read images (default: as suits the machine)")
    add("--seed", type=int, help="default: 0")


def run(args: argparse.Namespace) -> None:
    from ..runs.swap.run import swap_pretrained

    options = {name: value for name, value in vars(args).items() if name != "run"}
    print(swap_pretrained(**options))
