"""Score a run on its test images, or on others."""

import argparse
from pathlib import Path

from ._shared import add_run_arguments, add_trained, run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trained(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the predictions or the metrics here")
    parser.add_argument("--out-item", choices=["metrics", "pred"], help="what --out holds (default: pred)")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--show", action="store_true", help="show the predictions in a window")
    parser.add_argument(
        "--show-dir", type=Path, metavar="DIR", help="draw the predictions to image files here"
    )
    parser.add_argument("--interval", type=int, default=1, help="draw every n-th image")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each window")
    parser.add_argument("--tta", action="store_true", help="average over an image and its mirror image")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..runs.test.run import EvaluateOptions, evaluate

    evaluate(run_options(EvaluateOptions, args))
