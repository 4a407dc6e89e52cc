"""Top-1 of a trained classifier on resized images, for each way to scale the resampled global mapping."""

import argparse
import copy
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kanmix.data.reader import describe
from kanmix.data.splits import take_split
from kanmix.mixers.kan.low_rank import LowRankGlobal
from kanmix.recipes.trained import Trained, TrainedOptions

SCALES = (0.75, 1, 1.5, 2)
#: P is multiplied by (N_built / N_actual) to this power. The first is the rule.
POWERS = {"with the factor": 1, "its square root": 0.5, "without it": 0}


def with_power(model: nn.Module, power: float, scale: float) -> nn.Module:
    """A copy whose global mappings follow another rule on images resized by `scale`."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, LowRankGlobal):
            layer.p.mul_(scale ** (2 * (1 - power)))
    return model


def count_hits(model: nn.Module, images: Tensor, labels: Tensor, scale: float) -> int:
    batches = (F.interpolate(b, scale_factor=scale, mode="bicubic", antialias=True) for b in images.split(50))
    return int((torch.cat([model(batch).argmax(1) for batch in batches]) == labels).sum())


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
    for rule, power in POWERS.items():
        hits = [count_hits(with_power(model, power, s), images, labels, s) for s in SCALES]
        print(f"{rule:16}", *(f"{100 * count / len(labels):6.1f}" for count in hits), flush=True)


if __name__ == "__main__":
    main()
