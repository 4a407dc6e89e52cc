"""Write a model as ONNX, as a torch.export program or as a timm folder, and check it against PyTorch."""

import argparse
from pathlib import Path

from ._shared import add_trained, as_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trained(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a .onnx or .pt2 file, or a folder"
    )
    parser.add_argument("--format", choices=["timm"], help="write a folder for timm.create_model, not a file")
    parser.add_argument(
        "--preprocess",
        action="store_true",
        help="the file takes RGB bytes of any size, and preprocesses them",
    )
    parser.add_argument("--backbone", action="store_true", help="export the backbone alone")
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="fix the model's input size (default: any for ViK, a detector or a segmenter; else the config's)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run(args: argparse.Namespace) -> None:
    from ..runs.export import ExportOptions, export

    print(export(as_options(ExportOptions, args)))
