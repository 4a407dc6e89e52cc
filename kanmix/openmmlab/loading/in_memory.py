"""A classifier's images, decoded once and kept on the device, where whole batches are cropped and mirrored."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import CenterCrop, LoadImageFromFile, RandomFlip, Resize
from mmengine.dataset import BaseDataset, Compose
from mmpretrain.datasets.transforms import PackInputs, RandomCrop, RandomResizedCrop, ResizeEdge
from mmpretrain.structures import DataSample
from torch.utils.data import DataLoader

from ...data.images import for_each_file
from ..datasets import source_datasets
from ..transforms import CenterCropOrPad, LoadImage, LoadImageBands, ResizeToBox
from .pixel_store import PixelStore
from .resampling import resize_windows

#: Steps that give the same every time, and so run once.
_FIXED_STEPS = (
    LoadImage,
    LoadImageBands,
    LoadImageFromFile,
    Resize,
    ResizeEdge,
    ResizeToBox,
    CenterCrop,
    CenterCropOrPad,
)
_KEPT, _OTHER_LABELS = {"gt_label", "sample_idx", "img_path", "ori_shape"}, {"gt_score", "mask"}
_FIRST_ROUND, _ROUND = 16, 2048
#: What Python takes for an image's record and its place in the tables, besides its path.
_RECORD_BYTES = 640
#: The share of the limit that is left for decoding, and how many copies of an image that takes.
_FOR_DECODING, _DECODED_COPIES = 1 / 8, 5


class HeldImages:
    """Images of any sizes as one run of pixels, with the crop and the flip that are left to do."""

    def __init__(
        self,
        store: PixelStore,
        records: Sequence[dict[str, Any]],
        crop: Any,
        flip: float,
        device: torch.device,
    ) -> None:
        self.records, self.crop, self.flip = records, crop, flip
        self.sizes, self.starts, self.nbytes = store.sizes, store.starts, store.nbytes
        self.pixels = store.take(device)
        #: For each index of the dataset, its image. A wrapper may repeat some.
        self.rows = np.arange(len(records))

    def _windows(self, sizes: np.ndarray) -> np.ndarray:
        """(B, 4): the top, left, height and width that are taken of each image."""
        if isinstance(self.crop, RandomResizedCrop):
            return np.array([self.crop.rand_crop_params(np.empty((*size, 0))) for size in sizes])
        if self.crop is None:
            return np.hstack([0 * sizes, sizes])
        padding, size = self.crop.padding or 0, np.broadcast_to(self.crop.crop_size, sizes.shape)
        return np.hstack([np.random.randint(-padding, sizes + padding - size + 1), size])

    def batch(self, indices: Iterable[int]) -> dict[str, Any]:
        rows = self.rows[list(indices)]
        windows, mirrored = self._windows(self.sizes[rows]), np.random.random(len(rows)) < self.flip
        plan = np.column_stack([self.starts[rows], self.sizes[rows], windows, mirrored])
        start, height, width, top, left, tall, wide, flipped = (
            torch.from_numpy(plan).to(self.pixels.device).t()[..., None]
        )
        down, across = (torch.arange(side, device=self.pixels.device) for side in windows[:, 2:].max(0))
        y, x = top + down, left + torch.where(flipped > 0, wide - 1 - across, across)
        near_y, near_x = torch.minimum(y.relu(), height - 1), torch.minimum(x.relu(), width - 1)
        places = (start + near_y * width)[:, :, None] + near_x[:, None]
        images = self.pixels.index_select(0, places.flatten()).unflatten(0, places.shape)
        if isinstance(self.crop, RandomResizedCrop):
            images = resize_windows(images, tall, wide, self.crop.scale, self.crop.interpolation)
        elif self.crop is not None:
            images = images * ((y == near_y)[:, :, None] & (x == near_x)[:, None])[..., None]
        samples = [_sample(self.records[row]) for row in rows]
        return dict(inputs=images.permute(0, 3, 1, 2).contiguous(), data_samples=samples)


def _sample(record: dict[str, Any]) -> DataSample:
    sample = DataSample()
    for key, value in record.items():
        if key == "gt_label":
            sample.gt_label = torch.from_numpy(np.array([value], np.int64))
        else:  # set_metainfo would make a deep copy
            sample.set_field(value, key, field_type="metainfo")
    return sample


class MemoryLoader(DataLoader):
    """A DataLoader to all who look at its dataset or its samplers, whose batches come from `HeldImages`."""

    images: HeldImages

    def __init__(self, like: DataLoader, batches: Any, images: HeldImages) -> None:
        vars(self).update(vars(like), batch_sampler=batches, images=images)

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        return map(self.images.batch, self.batch_sampler)  # type: ignore[arg-type]


def _has_batch_form(crop: Any) -> bool:
    if type(crop) is RandomResizedCrop:  # OpenCV's resizing skips pixels, and ours is Pillow's
        return crop.backend == "pillow" and crop.interpolation in ("bilinear", "bicubic")
    is_plain = type(crop) is RandomCrop and not crop.pad_if_needed and crop.pad_val == 0
    return is_plain and isinstance(crop.padding or 0, int)


def _shrunk(image: np.ndarray, crop: RandomResizedCrop) -> np.ndarray:
    """With no more pixels than the smallest crop can use."""
    narrowest = min(crop.aspect_ratio_range[0], 1 / crop.aspect_ratio_range[1])
    shortest = math.sqrt(crop.crop_ratio_range[0] * narrowest * image.shape[0] * image.shape[1])
    if min(shortest, *image.shape[:2]) <= max(crop.scale):
        return image
    factor = max(crop.scale) / min(shortest, *image.shape[:2])
    return mmcv.imrescale(image, factor, interpolation=crop.interpolation, backend="pillow")


def _batch_forms(dataset: Any) -> tuple[Compose, Any, float] | None:
    """The pipeline as its fixed steps, a crop and the chance of a flip; None if it has any other step."""
    methods = ("__getitem__", "prepare_data")
    if any(getattr(type(dataset), name, None) is not getattr(BaseDataset, name) for name in methods):
        return None
    *steps, pack = dataset.pipeline.transforms or [None]
    fixed = list(itertools.takewhile(lambda step: type(step) in _FIXED_STEPS, steps))
    rest = steps[len(fixed) :]
    crop = rest.pop(0) if rest and _has_batch_form(rest[0]) else None
    flip = (
        rest.pop().prob if rest and type(rest[-1]) is RandomFlip and rest[-1].direction == "horizontal" else 0
    )
    is_plain = type(pack) is PackInputs and not pack.algorithm_keys and pack.input_key == "img"
    return (Compose(fixed), crop, flip) if is_plain and not rest else None


def hold_images(
    dataset: Any, device: torch.device, most_bytes: float, threads: int | None
) -> HeldImages | None:
    """None if the images do not fit, or if the pipeline has a step that has no form for a batch."""
    source, *others = source_datasets(dataset)
    forms = _batch_forms(source)
    if others or not (forms and most_bytes and len(source) and hasattr(dataset, "get_data_info")):
        return None
    prepare, crop, flip = forms
    store, records = PixelStore(len(source)), list[Any]([None] * len(source))
    room = most_bytes * (1 - _FOR_DECODING)

    def load(index: int) -> None:
        if store.nbytes > room:
            return
        item = prepare(source.get_data_info(index))
        records[index] = {key: item[key] for key in item.keys() & {*_KEPT, *_OTHER_LABELS}}
        image = _shrunk(item["img"], crop) if isinstance(crop, RandomResizedCrop) else item["img"]
        store.add(index, image, _RECORD_BYTES + len(str(item.get("img_path", ""))))

    # In rounds of images from all over the set, so that one which is too large is soon given up.
    order, done, largest = np.random.default_rng(0).permutation(len(source)), 0, 0
    for indices in np.split(order, range(_FIRST_ROUND, len(source), _ROUND)):
        affordable = int(most_bytes * _FOR_DECODING // (_DECODED_COPIES * max(largest, 1)))
        for_each_file(load, indices.tolist(), max(1, min(affordable, threads or os.cpu_count() or 1, 16)))
        done += len(indices)
        doubt = 1 + 4 / math.sqrt(done)  # so that a few large images do not rule out a set that fits
        if store.nbytes > room or store.nbytes / done * len(source) > room * doubt:
            return None
        areas = (math.prod(records[index].get("ori_shape", (1,))) for index in indices)
        largest = max(largest, max(areas) * store.pixel_bytes)
    if not (_can_stack(store, crop) and all(map(_has_at_most_one_label, records))):
        return None
    result = HeldImages(store, records, crop, flip, device)
    if source is not dataset:
        result.rows = np.array([dataset.get_data_info(index)["sample_idx"] for index in range(len(dataset))])
    return result


def _has_at_most_one_label(record: dict[str, Any]) -> bool:
    return isinstance(record.get("gt_label", 0), int | np.integer) and not record.keys() & _OTHER_LABELS


def _can_stack(store: PixelStore, crop: Any) -> bool:
    """Whether every image comes out in one shape, as bytes or as float32."""
    sizes, ((dtype, _), *others) = store.sizes, store.kinds
    if others or dtype not in (np.uint8, np.float32):
        return False
    if isinstance(crop, RandomCrop):
        return bool((sizes + 2 * (crop.padding or 0) >= crop.crop_size).all())
    return crop is not None or bool((sizes == sizes[0]).all())
