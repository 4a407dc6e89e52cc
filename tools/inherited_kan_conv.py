"""Does an inherited KANConv keep ConvNeXt's answers, and do its curves gain anything in fine-tuning?

    python tools/inherited_kan_conv.py IMAGENETTE_VAL CIFAR100

Both are folders of classes, CIFAR100 with train and val. The fine-tuning takes its first 20 classes, at 64 px.
"""

import copy
import sys
import time
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from torch import Tensor
from torchvision.datasets import ImageFolder

import kanmix

CLASSES, EPOCHS, BATCH, RATE, SEEDS = 20, 2, 25, 3e-4, 2


def tensors(
    folder: Path, transform: Any, classes: int, most_of_each: int
) -> tuple[Tensor, Tensor, list[str]]:
    data = ImageFolder(folder, transform)
    labels = torch.tensor(data.targets)
    chosen = torch.cat([(labels == label).nonzero()[:most_of_each, 0] for label in range(classes)])
    return torch.stack([data[index][0] for index in chosen]), labels[chosen], data.classes


@torch.no_grad()
def logits(model: Any, images: Tensor) -> Tensor:
    return torch.cat([model.eval()(batch) for batch in images.split(BATCH)])


def fine_tuned(model: Any, images: Tensor, labels: Tensor, seed: int) -> Any:
    model = copy.deepcopy(model).train()
    torch.manual_seed(seed)
    model.reset_classifier(CLASSES)
    head = set(model.head.fc.parameters())
    groups = [
        dict(params=[p for p in model.parameters() if (p in head) == is_head]) for is_head in (False, True)
    ]
    optimizer, steps = torch.optim.AdamW(groups, fused=True), EPOCHS * len(labels) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [RATE, 10 * RATE], steps)
    for batch in torch.cat([torch.randperm(len(labels)) for _ in range(EPOCHS)]).split(BATCH):
        optimizer.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model


def bend(model: Any) -> float:
    """How much the slopes on the two sides of zero differ, relative to their size."""
    layers = [module for module in model.modules() if isinstance(module, kanmix.mixers.KANConv)]
    right, left = (torch.cat([layer.weight[:, side].flatten() for layer in layers]) for side in (0, 1))
    return ((right + left).norm() / (right - left).norm()).item()


def main(imagenette: Path, cifar: Path) -> None:
    torch.set_num_threads(1)
    original: Any = timm.create_model("convnext_atto.d2_in1k", pretrained=True).to(
        memory_format=torch.channels_last
    )
    models = dict(original=original, inherited=copy.deepcopy(original))
    kanmix.swap_mixers(models["inherited"], "KANConv", 224, inherit=True)
    config = resolve_model_data_config(original)
    images, labels, names = tensors(imagenette, create_transform(**config), 10, 10)
    labels = torch.tensor([ImageNetInfo().label_names().index(name) for name in names])[labels]
    answers = {}
    for name, model in models.items():
        start, answers[name] = time.process_time(), logits(model, images)
        right, gap = (
            (answers[name].argmax(1) == labels).sum(),
            (answers[name] - answers["original"]).abs().max(),
        )
        print(
            f"{name}: {right} of {len(labels)} right, logits within {gap:.0e}, {time.process_time() - start:.1f} s"
        )

    small = create_transform(**config | dict(input_size=64, crop_pct=1.0))
    train, val = (tensors(cifar / split, small, CLASSES, 50)[:2] for split in ("train", "val"))
    for seed in range(SEEDS):
        for name, model in models.items():
            start, tuned = time.process_time(), fine_tuned(model, *train, seed)
            figures = f"{time.process_time() - start:.0f} s" + (
                f", bend {bend(tuned):.3f}" if model is not original else ""
            )
            accuracy = (logits(tuned, val[0]).argmax(1) == val[1]).float().mean()
            print(f"seed {seed}, {name}: top-1 {100 * accuracy:.1f} on {len(val[1])}, {figures}", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
