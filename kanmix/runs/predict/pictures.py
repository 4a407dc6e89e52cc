"""Drawing what a detector or a segmenter finds."""

import colorsys
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from torchvision.utils import draw_bounding_boxes, draw_segmentation_masks

from ...data.mask_files import MaskScheme
from ...errors import KanmixError, listing
from ...files import check_absent, make_output_folder, replacing
from .predictors import Predictor, Record, predicted

Colour = tuple[int, int, int]
#: Detections under this score are in the records, but not in the picture.
DRAWN_SCORE = 0.3
_FONT = os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MASK_OPACITY = 0.55


def _class_colours(count: int) -> list[Colour]:
    """Light colours, with neighbouring classes far apart in hue."""
    shades = [(0.85, 1.0), (0.55, 0.85), (1.0, 0.75)]
    colours = (colorsys.hsv_to_rgb((0.58 + i * _GOLDEN_RATIO) % 1, *shades[i % 3]) for i in range(count))
    return [(round(255 * red), round(255 * green), round(255 * blue)) for red, green, blue in colours]


def _tinted(picture: Tensor, labels: Tensor, colours: Sequence[Colour]) -> Tensor:
    """Each pixel takes the colour of its label. Pixels labelled -1 stay as they are."""
    present = [label for label in labels.unique().tolist() if label >= 0]
    if not present:
        return picture
    masks = torch.stack([labels == label for label in present])
    return draw_segmentation_masks(picture, masks, _MASK_OPACITY, [colours[label] for label in present])


def draw_to_files(predictor: Predictor, images: Sequence[str], out_dir: Path) -> Iterator[Record]:
    """Draws each image's boxes or masks to a PNG in `out_dir`, as its record is asked for."""
    outputs = dict(zip(images, _output_paths(images, out_dir), strict=True))
    is_detector = predictor.task == "detection"
    drawn = list(outputs.values())
    _check_unused(drawn if is_detector else [*drawn, *map(_mask_path, drawn)])

    def write(image: str, result: Any) -> Record:
        output, picture = outputs[image], pil_to_tensor(predictor.picture(image))
        make_output_folder(out_dir)
        output.parent.mkdir(parents=True, exist_ok=True)
        found = (_write_objects if is_detector else _write_regions)(result, picture, predictor.facts, output)
        return {"output": str(output), **found}

    return predicted(predictor, images, write, batch_size=1)  # in a batch, padding would change the results


def _output_paths(images: Sequence[str], out_dir: Path) -> list[Path]:
    """Each image's path from the folder that holds them all, with its suffix where a name repeats."""
    paths = [Path(os.path.abspath(image)) for image in images]
    root = os.path.commonpath([path.parent for path in paths])
    stems = Counter(str(path.with_suffix("")).lower() for path in paths)
    names = [path if stems[str(path.with_suffix("")).lower()] > 1 else path.with_suffix("") for path in paths]
    return [out_dir / f"{name.relative_to(root)}.png" for name in names]


def _mask_path(output: Path) -> Path:
    return output.with_suffix(".mask.png")


def _check_unused(outputs: Sequence[Path]) -> None:
    if repeated := [str(path) for path, count in Counter(outputs).items() if count > 1]:
        raise KanmixError(f"Several of the images would be drawn to one file: {listing(repeated)}.")
    check_absent(outputs, "Choose another --out.")


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as partial:
        # Nearly as small as by default, in a third of the time. Saving is most of the work on a large photo.
        picture.save(partial, format="PNG", compress_type=zlib.Z_RLE)


def _write_objects(
    found: Sequence[Tensor], picture: Tensor, metainfo: Mapping[str, Any], output: Path
) -> dict[str, Any]:
    classes, order = metainfo["classes"], found[1].argsort(descending=True, stable=True)
    boxes, scores, kinds, *outlines = (field[order] for field in found)
    objects = [
        {"class": classes[label], "label": label, "score": score, "box": box}
        for label, score, box in zip(kinds.tolist(), scores.tolist(), boxes.tolist(), strict=True)
    ]
    colours = _class_colours(len(classes))
    drawn = list(range(int((scores >= DRAWN_SCORE).sum())))[::-1]  # the best on top
    if outlines:
        from mmdet.structures.mask import encode_mask_results

        masks, labels = outlines[0], torch.full(picture.shape[1:], -1)
        for entry, code in zip(objects, encode_mask_results(masks.numpy()), strict=True):
            entry["segmentation"] = dict(size=code["size"], counts=code["counts"].decode())
        for index in drawn:
            labels[masks[index]] = objects[index]["label"]
        picture = _tinted(picture, labels, colours)
    if drawn:
        width, box_colours = max(1, round(max(picture.shape) / 400)), [colours[kind] for kind in kinds[drawn]]
        picture = draw_bounding_boxes(
            picture,
            boxes[drawn],
            [f"{objects[index]['class']} {objects[index]['score']:.2f}" for index in drawn],
            box_colours,
            width=width,
            font=_FONT,
            font_size=6 + 4 * width,
            label_colors="black",
            label_background_colors=box_colours,
            fill_labels=True,
        )
    _save(to_pil_image(picture), output)
    return {"predictions": objects}


def _write_regions(
    found: Tensor, picture: Tensor, metainfo: Mapping[str, Any], output: Path
) -> dict[str, Any]:
    found = found.long()  # a head with one channel and a threshold gives floats
    scheme, labels = MaskScheme.from_metainfo(metainfo), found.numpy()
    colours: Any = list(map(ImageColor.getrgb, scheme.class_colors)) or _class_colours(len(scheme.classes))
    _save(to_pil_image(_tinted(picture, found, colours)), output)
    # The values of the training masks, with a palette that makes them visible.
    mask = Image.fromarray(np.array(scheme.class_values, dtype=np.uint8)[labels])
    palette = np.zeros((256, 3), dtype=np.uint8)
    palette[list(scheme.class_values)] = colours
    mask.putpalette(palette.tobytes())
    _save(mask, _mask_path(output))
    shares = np.bincount(labels.ravel()) / labels.size
    regions = [
        {
            "class": scheme.classes[label],
            "label": label,
            "share": float(shares[label]),
            "color": colours[label],
        }
        for label in np.argsort(-shares, kind="stable").tolist()
        if shares[label]
    ]
    return {"mask": str(_mask_path(output)), "predictions": regions}
