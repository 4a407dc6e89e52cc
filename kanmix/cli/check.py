"""Check that a mixer keeps the contract, and give its cost and reach."""

import argparse

from ..errors import KanmixError
from ._shared import read_part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "mixer", help="a registered name, or a dict such as \"dict(type='Pooling', pool_size=5)\""
    )
    parser.add_argument("--dim", type=int, default=64, help="the width to build it for (default: 64)")
    parser.add_argument(
        "--grid-size", type=int, nargs="+", default=[14], metavar="SIDE", help="a side, or H W (default: 14)"
    )
    parser.add_argument("--onnx", action="store_true", help="also export it to ONNX, which takes longer")


def run(args: argparse.Namespace) -> None:
    from ..check import check_mixer

    grid_size = args.grid_size[0] if len(args.grid_size) == 1 else args.grid_size
    report = check_mixer(read_part(args.mixer), args.dim, grid_size, onnx=args.onnx)
    print(report)
    if not report.ok:
        raise KanmixError(f"The mixer breaks the contract: {', '.join(report.failed)}.")
