"""Classify images, or draw a detector's boxes or a segmenter's masks on them."""

import argparse
import os
from pathlib import Path

from ._shared import add_device, add_trained, as_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trained(parser)
    parser.epilog = (
        "RUN may also be a .onnx or .pt2 file from `kanmix export`. "
        "PyTorch may run code from a .pt2 file as it loads it, so use only one that you trust."
    )
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files, or folders of them")
    parser.add_argument("--top", type=int, help="how many classes to give for each image (default: 5)")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help="a .csv file for a classifier's results; or the folder for boxes and masks (default: predictions/)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the .csv file if it exists")
    parser.add_argument("--json", action="store_true", help="print one JSON list, for programs")
    parser.add_argument(
        "--batch-size", type=int, help="images at a time (default: by their size and the device)"
    )
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    from ..exporting.formats import is_exported
    from ..runs.predict.run import PredictOptions, predict

    has_weights = os.path.isdir(args.source) or is_exported(args.source)
    if has_weights and args.checkpoint and not args.checkpoint.endswith((".pth", ".pt", ".safetensors")):
        args.checkpoint, args.images = None, [args.checkpoint, *args.images]
    predict(as_options(PredictOptions, args))
