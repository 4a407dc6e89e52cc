"""How near `kanmix train` comes to the bare model's step, and how much of a step goes to loading."""

import argparse
import contextlib
import io
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from kanmix.devices import check_device
from kanmix.process import keep_freed_memory
from kanmix.recipes.options import TrainOptions
from kanmix.runs.train import run_training
from kanmix.timing import now

WARM_UP = 10


def write_noise(folder: Path, count: int, side: int) -> None:
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    ):
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(index % 10) / f"{index}.jpg")


def bare_step_seconds(runner: Any, batch: int, side: int, steps: int) -> float:
    device, model, wrapper = check_device(), runner.model.train(), runner.optim_wrapper
    images = torch.randn(batch, 3, side, side, device=device)
    labels = torch.randint(10, (batch,), device=device)
    start = now(device)
    for _ in range(steps):
        with wrapper.optim_context(model):
            loss = torch.nn.functional.cross_entropy(model(images, mode="tensor"), labels)
        wrapper.update_params(loss)
    return (now(device) - start) / steps


def measure(side: int, batch: int, steps: int, cuda_graphs: bool) -> str:
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        write_noise(data := Path(root, "data"), (steps + WARM_UP) * batch * 5 // 4, side)
        settings = {"train_dataloader.batch_size": batch, "cuda_graphs": cuda_graphs}
        options = dict(epochs=1, no_validate=True, cfg_options=settings)
        config, folder = f"vik-plus-tiny_folder-{side}px", os.path.join(root, "run")
        runner = run_training(TrainOptions(config=config, data=data, work_dir=folder, **options))  # type: ignore[arg-type]
    step, loading = (
        runner.message_hub.get_scalar(f"train/{key}").mean(steps) for key in ("time", "data_time")
    )
    bare = bare_step_seconds(runner, batch, side, steps)
    return (
        f"{side} px, batch {batch}: {batch / step:,.0f} images a second, {bare / step:.0%} of the bare model's; "
        f"loading takes {loading / step:.1%} of a step"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--cuda-graphs", action="store_true")
    keep_freed_memory()
    for side in (32, 64):
        print(measure(side, **vars(parser.parse_args())))
