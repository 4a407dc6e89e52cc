"""Measure the KAN op, a block's ops, mixers or models beside their peers."""

import argparse
from pathlib import Path

from ._shared import read_part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "suites",
        nargs="*",
        default=["model"],
        metavar="SUITE",
        help="op (the KAN layer), stages, block, mixer, model (the default) or scaling; or a run's folder",
    )
    parser.add_argument(
        "--names",
        nargs="+",
        default=[],
        help="the bases or mixers (names or dicts), block ops, or timm models and runs' folders to measure",
    )
    parser.add_argument(
        "--batch", type=int, help="images, or the op's rows (default: 8 on a CPU, 128 on a GPU)"
    )
    parser.add_argument("--size", type=int, help="the side of the images (default: 224, or a run's own)")
    parser.add_argument("--width", type=int, help="the op's inputs and outputs (default: 49)")
    parser.add_argument("--repeats", type=int, default=7, help="timed rounds, after two to warm up")
    parser.add_argument("--device", help="e.g. cpu or cuda:1 (default: a GPU if there is one)")
    switch = argparse.BooleanOptionalAction
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument(
        "--settings",
        nargs="+",
        default=[],
        help="any of float32, bfloat16, float16 and onnx; with several, each model's best is reported too "
        "(default: mixed precision on CUDA; on a CPU float32, and bfloat16 if it has the instructions)",
    )
    precision.add_argument(
        "--amp",
        action=switch,
        help="only autocast to bfloat16, or float16 on a card that lacks it; or only float32",
    )
    parser.add_argument(
        "--compile", action=switch, help="default: the plain formula, and on CUDA the models both ways"
    )
    parser.add_argument(
        "--graphs",
        action="store_true",
        help="replay each step as a CUDA graph, which leaves out Python's time",
    )
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="default: under work_dirs/bench/")


def run(args: argparse.Namespace) -> None:
    from ..bench.run import conditions_for, run_suites
    from ..bench.suites import SUITES, Plan
    from ..checkpoints.run_folder import is_run
    from ..devices import check_device, mixed_dtype

    device = check_device(args.device)
    runs = [name for name in args.suites if name not in SUITES and is_run(name)]
    suites = [name for name in args.suites if name not in runs] or ["model"]
    names = [read_part(name) for name in runs + args.names]
    backbones = {}
    if folders := list(filter(is_run, runs + args.names)):
        from ..runs.bench import backbone_of

        backbones = {folder: backbone_of(folder) for folder in folders}
    mixed = str(mixed_dtype(device)).removeprefix("torch.")
    settings = args.settings if args.amp is None else [mixed if args.amp else "float32"]
    plan = Plan(tuple(names), args.batch, args.size, args.width, args.compile, device.type, backbones)
    run_suites(suites, plan, conditions_for(settings, device, args.repeats, args.graphs), args.out)
