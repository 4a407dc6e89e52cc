"""Measure NearFarAttention in DINOv2-S on CamVid, beside a smaller image and tiles, on one CPU thread.

    python tools/near_far_on_camvid.py CAMVID 2 6   # 6 mosaics of 2×2 frames, 3,456 tokens each
    python tools/near_far_on_camvid.py CAMVID 2 6 120   # a ContrastKAN graft instead, distilled for 120 steps

CAMVID has img_dir and ann_dir, each with train and val; class 11 is void. A linear head is fitted once to the
original's features of 2×2 training mosaics, and kept in work_dirs/.
"""

import copy
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import kanmix

CLASSES, PATCH, FRAME_GRID, TRAIN_MOSAICS = 11, 14, (24, 36), 5
#: For each number of frames along a side: the grid of the smaller image, and the tiles along a side. Both
#: were chosen to take about as long as NearFarAttention.
CONTROLS = {2: ((40, 60), (1, 2)), 3: ((53, 80), (2, 2))}


def mosaics(root: Path, split: str, side: int, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Frames from all over the split, `side` × `side` to an image, with their labels."""
    files = sorted((root / "img_dir" / split).iterdir())
    for group in np.linspace(0, len(files) - 1, count * side**2).astype(int).reshape(-1, count).T:
        frames = [files[index] for index in group]
        masks = [root / "ann_dir" / split / f"{frame.stem}.png" for frame in frames]
        image, labels = (joined(paths, side) for paths in (frames, masks))
        image = (image / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
        yield resized(image.permute(2, 0, 1)[None], [side * n for n in FRAME_GRID]), labels.long()


def joined(paths: Sequence[Path], side: int) -> Tensor:
    parts = torch.stack([torch.tensor(np.array(Image.open(path))) for path in paths])
    return parts.unflatten(0, (side, side)).transpose(1, 2).flatten(2, 3).flatten(0, 1)


def resized(image: Tensor, grid: Sequence[int]) -> Tensor:
    return F.interpolate(image, [n * PATCH for n in grid], mode="bicubic", antialias=True)


def features(model: Any, image: Tensor) -> Tensor:
    return model.forward_intermediates(image, 1, norm=True, intermediates_only=True)[0]


def tiled(model: Any, image: Tensor, rows: int, columns: int) -> Tensor:
    strips = [[features(model, tile) for tile in strip.chunk(columns, 3)] for strip in image.chunk(rows, 2)]
    return torch.cat([torch.cat(strip, 3) for strip in strips], 2)


def linear_head(model: Any, root: Path, file: Path = Path("work_dirs/camvid_head.pt")) -> Tensor:
    """Ridge regression from each patch's features to the shares of the classes in it."""
    if not file.exists():
        inputs, targets = [], []
        for image, labels in mosaics(root, "train", 2, TRAIN_MOSAICS):
            maps = features(model, image)[0]
            shares = F.adaptive_avg_pool2d(
                F.one_hot(labels, CLASSES + 1).permute(2, 0, 1).float(), (maps.shape[1], maps.shape[2])
            )
            inputs.append(maps.flatten(1).T)
            targets.append(shares[:CLASSES].flatten(1).T)
        x, y = torch.cat(inputs), torch.cat(targets)
        file.parent.mkdir(exist_ok=True)
        torch.save(torch.linalg.solve(x.T @ x + 100 * torch.eye(x.shape[1]), x.T @ y), file)
    return torch.load(file).T[..., None, None]


def with_graft(original: Any, root: Path, steps: int) -> Any:
    """The cheaper setting, with a graft beside each attention. Only the grafts learn, on single training frames."""
    torch.manual_seed(0)
    model = copy.deepcopy(original).requires_grad_(False)
    kanmix.swap_mixers(model, dict(type="NearFarAttention", clusters=96, exact_up_to=0), 224, inherit=True)
    kanmix.graft_mixers(model, "ContrastKAN", 224)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("graft" in name)
    kanmix.distill(model, original, [image for image, _ in mosaics(root, "train", 1, steps)], steps)
    return model


@torch.no_grad()
def main(root: Path, side: int, count: int, graft_steps: int = 0) -> None:
    torch.set_num_threads(1)
    original = timm.create_model(
        "vit_small_patch14_dinov2.lvd142m", pretrained=True, dynamic_img_size=True
    ).eval()
    head, (smaller, tiles) = linear_head(original, root), CONTROLS[side]
    ways: dict[str, Any] = {"original": lambda image: features(original, image)}
    for clusters in (256, 96, 512):
        model = copy.deepcopy(original)
        kanmix.swap_mixers(model, dict(type="NearFarAttention", clusters=clusters), 224, inherit=True)
        ways[f"{clusters} clusters"] = lambda image, model=model: features(model, image)
    ways[f"smaller image, grid {smaller}"] = lambda image: features(original, resized(image, smaller))
    ways[f"tiles {tiles}"] = lambda image: tiled(original, image, *tiles)
    if graft_steps:
        grafted = with_graft(original, root, graft_steps)
        ways = {name: ways[name] for name in ("original", "96 clusters")}
        ways["96 clusters and a graft"] = lambda image: features(grafted, image)

    seconds: dict[str, list[float]] = {name: [] for name in ways}
    cosines = copy.deepcopy(seconds)
    confusions = {name: torch.zeros(CLASSES, CLASSES) for name in ways}
    for number, (image, labels) in enumerate(mosaics(root, "val", side, count), 1):
        for name, way in ways.items():
            start = time.process_time()
            maps = way(image)
            seconds[name].append(time.process_time() - start)
            if name == "original":
                wanted = maps
            aligned = F.interpolate(maps, wanted.shape[2:], mode="bilinear")
            cosines[name].append(F.cosine_similarity(aligned, wanted).mean().item())
            guess = F.interpolate(F.conv2d(maps, head), labels.shape, mode="bilinear")[0].argmax(0)
            pairs = (labels * CLASSES + guess)[labels < CLASSES]
            confusions[name] += pairs.bincount(minlength=CLASSES**2).view(CLASSES, CLASSES)
        print(f"After {number} mosaics of {wanted[0, 0].numel():,} tokens:")
        for name, matrix in confusions.items():
            iou = matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())
            figures = f"{median(seconds[name]):.2f} s, cosine {np.mean(cosines[name]):.4f}"
            print(f"  {name}: {figures}, mIoU {100 * iou.nanmean():.1f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
