"""List the shipped configs, the timm models, the mixers and the bases."""

import argparse

SECTIONS = ("configs", "models", "mixers", "bases")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("section", nargs="?", choices=SECTIONS, help="list only these")


def run(args: argparse.Namespace) -> None:
    from ..catalogue import describe

    for section in [args.section] if args.section else SECTIONS:
        print(describe(section))
