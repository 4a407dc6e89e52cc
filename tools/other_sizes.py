"""Top-1 of a trained classifier at other sizes, with the change of scale and the change of grid told apart."""

import argparse
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from kanmix.data.reader import describe
from kanmix.data.splits import take_split
from kanmix.recipes.trained import Trained, TrainedOptions

SCALES = (0.75, 1, 1.5, 2)


def resized(images: Tensor, scale: float) -> Tensor:
    return F.interpolate(images, scale_factor=scale, mode="bicubic", antialias=True)


def framed(images: Tensor, like: Tensor) -> Tensor:
    """Cropped to the size of `like`, or continued by reflection, with the objects as large as they were."""
    down, across = ((new - old) // 2 for new, old in zip(like.shape[2:], images.shape[2:], strict=True))
    return F.pad(images, (across, across, down, down), mode="reflect")


CHANGES = {
    "scale and grid": resized,
    "scale alone": lambda images, scale: framed(resized(images, scale), images),
    "grid alone": lambda images, scale: framed(images, resized(images, scale)),
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument("--data", type=Path, required=True, help="the folder that it was trained on")
    parser.add_argument("--per-class", type=int, default=20, help="validation images of each class")
    args = parser.parse_args()
    trained = Trained(TrainedOptions(source=args.config, checkpoint=args.checkpoint))
    model, pipeline = trained.model("cpu"), trained.pipeline()
    data, by_class = describe(args.data, "classes"), defaultdict(list)
    for sample in take_split(data, "val").samples:
        by_class[str(sample.label)].append(data.tree.path(sample.file))
    chosen = [(path, name) for name, paths in by_class.items() for path in paths[: args.per_class]]
    images = torch.stack([pipeline(dict(img_path=path))["inputs"] for path, _ in chosen])
    images = model.data_preprocessor(dict(inputs=images))["inputs"]
    labels = torch.tensor([trained.facts["classes"].index(name) for _, name in chosen])
    print(f"Top-1 (%) on {len(labels):,} images at {', '.join(f'{scale}×' for scale in SCALES)}")
    for name, change in CHANGES.items():
        found = [torch.cat([model(change(part, s)).argmax(1) for part in images.split(50)]) for s in SCALES]
        print(f"{name:16}", *(f"{100 * (each == labels).float().mean():6.1f}" for each in found), flush=True)


if __name__ == "__main__":
    main()
