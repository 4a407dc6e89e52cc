"""Generated detection and segmentation folders: red and blue rectangles on a dark ground."""

import copy
import json

import numpy as np
from PIL import Image

COLOURS = {"red": (230, 40, 40), "blue": (40, 40, 230)}
SIZES = [(64, 48), (48, 64), (70, 50), (57, 45)]
_CONFIGS = {}


def scenes(seed):
    """For each size a picture, its mask (0 ground, 1 red, 2 blue), and a box for each colour."""
    random = np.random.default_rng(seed)
    for width, height in SIZES:
        pixels = random.integers(0, 40, (height, width, 3), dtype=np.uint8)
        mask, boxes = np.zeros((height, width), np.uint8), []
        for index, colour in enumerate(COLOURS.values()):
            x, y = index * width // 2 + int(random.integers(4)), int(random.integers(height - 24))
            pixels[y : y + 24, x : x + 20], mask[y : y + 24, x : x + 20] = colour, index + 1
            boxes.append([x, y, 20, 24])
        yield Image.fromarray(pixels), mask, boxes


def write_coco(root):
    (root / "annotations").mkdir(parents=True)
    for seed, split in enumerate(["train", "val"]):
        (root / split / "day").mkdir(parents=True)
        categories = [dict(id=index + 1, name=name) for index, name in enumerate(COLOURS)]
        coco = dict(info={}, images=[], annotations=[], categories=categories)
        for number, (picture, _, boxes) in enumerate(scenes(seed), start=1):
            name = f"day/{number}.png"
            picture.save(root / split / name)
            coco["images"].append(dict(id=number, file_name=name, width=picture.width, height=picture.height))
            for category, (x, y, w, h) in enumerate(boxes, start=1):
                outline = [[x, y, x + w, y, x + w, y + h, x, y + h]]
                shape = dict(bbox=[x, y, w, h], area=w * h, iscrowd=0, segmentation=outline)
                ids = dict(id=len(coco["annotations"]) + 1, image_id=number, category_id=category)
                coco["annotations"].append({**ids, **shape})
        (root / "annotations" / f"{split}.json").write_text(json.dumps(coco, indent=1))
    return root


def write_masks(root, values=(0, 1, 2), save_as=lambda mask: mask, folders=("img_dir/{}", "ann_dir/{}")):
    for seed, split in enumerate(["train", "val"]):
        image_dir, mask_dir = (root / folder.format(split) for folder in folders)
        image_dir.mkdir(parents=True)
        mask_dir.mkdir(parents=True)
        for number, (picture, mask, _) in enumerate(scenes(seed), start=1):
            picture.save(image_dir / f"{number}.jpg")
            save_as(Image.fromarray(np.array(values, np.uint8)[mask])).save(mask_dir / f"{number}.png")
    return root


def write_files(root, files):
    """Each name with its text, or with None for an image that no other equals."""
    for name, text in files.items() if isinstance(files, dict) else dict.fromkeys(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            random = np.random.default_rng(list(str(root / name).encode()))
            Image.fromarray(random.integers(0, 256, (8, 8, 3), dtype=np.uint8)).save(root / name)
        else:
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def pointed_at(root, config, checkpoint=None, data_format=None):
    from run_cases import point_at

    from kanmix.openmmlab.config import load_config
    from kanmix.recipes.data import evaluate_on

    if config not in _CONFIGS:
        _CONFIGS[config] = load_config(config)
    cfg = copy.deepcopy(_CONFIGS[config])
    evaluate_on(cfg, root, checkpoint, data_format) if checkpoint else point_at(cfg, root, data_format)
    return cfg


def build_dataset(cfg, loader):
    from mmengine.registry import DATASETS, DefaultScope

    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return DATASETS.build({**cfg[loader].dataset, "serialize_data": False})  # which spares a gc.collect
