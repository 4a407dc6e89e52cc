"""Kills a training run with SIGKILL again and again, and checks that `--resume` loses nothing.

Every other kill lands while a checkpoint is being written. The run must end with the very weights
of one that was never killed.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from kanmix import cli
from kanmix.checkpoints.file import read_checkpoint


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes], pause: float) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"The run ended or hung before it could be killed (exit code {process.poll()}).")
        time.sleep(pause)


def kill_once(command: list[str], folder: Path, during_save: bool, delay: float) -> None:
    def saved() -> set[Path]:
        return set(folder.glob("*.pth"))

    before = saved()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: saved() - before, process, 0.02)  # it did continue
        if during_save:
            wait_for(lambda: list(folder.glob("*.pth.partial")), process, 0.0002)  # a save is brief
        else:
            time.sleep(delay)
    finally:
        process.kill()
        process.wait()
    torn = ", half-written file left" if any(folder.glob("*.partial")) else ""
    print(f"killed with {sorted(file.name for file in saved())} on disk{torn}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--longest-delay", type=float, default=1.0, help="seconds from a checkpoint to a kill"
    )
    parser.add_argument("--epochs", type=int, help="enough to outlast the kills (default: 3 for each)")
    args, train_arguments = parser.parse_known_args()
    epochs, draws = args.epochs or 3 * args.kills, random.Random(args.seed)
    train = ["train", *(train_arguments or ["digits"]), "--epochs", str(epochs)]
    with tempfile.TemporaryDirectory() as root:
        killed, unbroken = Path(root, "killed"), Path(root, "unbroken")
        resume = [*train, "--work-dir", str(killed), "--resume"]
        for number in range(args.kills):
            command = [sys.executable, "-m", "kanmix", *resume]
            kill_once(command, killed, number % 2 == 0, draws.uniform(0, args.longest_delay))
        for arguments in (resume, [*train, "--work-dir", str(unbroken)]):
            if cli.main(arguments):
                sys.exit("A run that was left to finish failed.")
        first, second = (
            read_checkpoint(run / f"epoch_{epochs}.pth")["state_dict"] for run in (killed, unbroken)
        )
    if not all(torch.equal(first[key], second[key]) for key in second):
        sys.exit("The resumed run ended with other weights than the unbroken one.")
    print(f"Resumed after {args.kills} kills, and ended with the weights of an unbroken run.")


if __name__ == "__main__":
    main()
