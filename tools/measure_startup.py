"""Measures the time and memory that reading an image folder takes, by the number of its files."""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from mmengine.registry import DATASETS
from PIL import Image

from kanmix.data.record import TrainedImages
from kanmix.recipes.options import TrainOptions
from kanmix.recipes.training import training_config

CLASSES = 100


def write_folder(root: Path, files: int) -> None:
    """Five sixths for training. The files differ in a number after the end of their one picture."""
    image = io.BytesIO()
    Image.effect_noise((32, 32), 50).convert("RGB").save(image, "JPEG")
    for split, share in [("train", 5), ("val", 1)]:
        for label in range(CLASSES):
            folder = root / split / f"class_{label}"
            folder.mkdir(parents=True)
            for index in range(files * share // 6 // CLASSES):
                (folder / f"{index}.jpg").write_bytes(image.getvalue() + f"{share}.{label}.{index}".encode())


def start_up(root: Path) -> str:
    """What `kanmix train --data` does with the folder before its first step."""
    memory, wall, cpu = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        time.perf_counter(),
        time.process_time(),
    )
    cfg = training_config(TrainOptions(data=root))
    datasets = [DATASETS.build(loader.dataset) for loader in (cfg.train_dataloader, cfg.val_dataloader)]
    files = sum(len(dataset) for dataset in datasets if dataset.digest)
    TrainedImages(datasets[0].description.tree.digests(datasets[0].part.files)).pack()
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    seconds = f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
    return f"{files:,} files: {seconds}, peak memory up {growth:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="*", default=[60_000, 600_000])
    for files in parser.parse_args().files:
        # A process for each, since a peak of memory cannot be reset.
        with (
            tempfile.TemporaryDirectory() as root,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        ):
            write_folder(Path(root), files)
            print(pool.submit(start_up, Path(root)).result(), flush=True)


if __name__ == "__main__":
    main()
