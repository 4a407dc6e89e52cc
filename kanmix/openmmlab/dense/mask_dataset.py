"""mmseg's dataset for a user's images and masks. This module imports mmseg."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS
from mmseg.datasets import BaseSegDataset, LoadAnnotations

from ...data.formats.masks import in_two_folders
from ...data.mask_files import VOID, MaskScheme, value_text
from ...data.mask_values import MaskValues, training_scheme, value_names, with_values
from ...data.reader import describe
from ...data.splits import is_training
from ...data.text import ClassNames
from ...errors import KanmixError, listing
from ..datasets import FolderSplit


class _LoadMask:
    def __init__(self, reading: MaskValues, labels: Mapping[int, int]) -> None:
        self.reading = reading
        self.values, self.labels = np.array(list(labels)), np.array(list(labels.values()), np.uint8)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        mask = self.reading.read(results["seg_map_path"], *results.get("more_masks", ()))
        places = np.searchsorted(self.values, mask).clip(max=len(self.values) - 1)
        if len(strangers := mask[self.values[places] != mask]):
            raise KanmixError(
                f"{results['seg_map_path']} has changed: it now holds {value_text(strangers[0])}."
            )
        return {**results, "gt_seg_map": self.labels[places], "seg_fields": ["gt_seg_map"]}


@DATASETS.register_module()
class MaskFolder(FolderSplit, BaseSegDataset):
    """A split of the folder `data_root`; or, with `data_prefix`, the images and masks of those two folders.

    `metainfo` holds the fields of a `MaskScheme`: `classes`, and perhaps `class_values`, the mask value of each
    (by default 0, 1, 2 and so on), and `void_values`, which are neither trained on nor scored. 255 is void unless
    it is a class. For the other arguments, see `FolderSplit.take`.
    """

    def __init__(
        self,
        metainfo: Mapping[str, Any] | None = None,
        data_root: str | None = None,
        data_prefix: Mapping[str, str] | None = None,
        split: str | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        if given := kwargs.keys() & {"ann_file", "img_suffix", "seg_map_suffix", "reduce_zero_label"}:
            raise KanmixError(
                f"MaskFolder takes no {min(given)!r}: it reads whole folders, as its metainfo says."
            )
        scheme = MaskScheme.from_metainfo(metainfo) if metainfo and "classes" in metainfo else None
        if data_root and not data_prefix:
            description = describe(data_root, "masks", data_format, settled=data_format)
            scheme = scheme or training_scheme(description, None)
        elif data_prefix and scheme:
            folders = (Path(data_root or "", data_prefix[key]) for key in ("img_path", "seg_map_path"))
            description = with_values(in_two_folders(*folders), ClassNames(), scheme)
            kwargs.setdefault("test_mode", False)
        else:
            raise KanmixError("MaskFolder needs classes: pass --data, or set metainfo=dict(classes=...).")
        kwargs = self.take(description, split or ("all" if data_prefix else "train"), **kwargs)
        names = value_names(description, self.part, scheme)
        if is_training(self.split) and len(present := set(names.values()) - {"void"}) < 2:
            raise KanmixError(
                f"The masks of {self.part.origin} hold no second class to learn: {listing(present)}."
            )
        void_first = sorted(names.items(), key=lambda pair: pair[1] != "void")
        legend = {value_text(value, bool(scheme.class_colors)): name for value, name in void_first}
        self.meaning = (scheme.classes, sorted(names.items()))
        if description.layout and description.layout.renames:
            legend = description.layout.renames
            self.meaning += (sorted(legend.items()),)
        self.description = replace(description, legend=legend)
        labels = {
            value: VOID if name == "void" else scheme.classes.index(name) for value, name in names.items()
        }
        palette = (
            dict(palette=[list(bytes.fromhex(c[1:])) for c in scheme.class_colors])
            if scheme.class_colors
            else {}
        )
        BaseSegDataset.__init__(
            self, metainfo={**scheme.as_metainfo(), **palette, **(metainfo or {})}, **kwargs
        )
        # mmseg's inferencer finds the step by its name in the config, so it is exchanged only here.
        load_mask = _LoadMask(description.masks, labels)
        for steps in [self.pipeline.transforms, *_augmented_steps(self.pipeline.transforms)]:
            steps[:] = [load_mask if isinstance(step, LoadAnnotations) else step for step in steps]

    def load_data_list(self) -> list[dict[str, Any]]:
        path = self.description.tree.path
        return [
            dict(
                img_path=path(each.file),
                seg_map_path=path(each.masks[0]),
                more_masks=list(map(path, each.masks[1:])),
            )
            for each in self.part.samples
        ]


def _augmented_steps(steps: list[Any]) -> list[list[Any]]:
    """The branches of a TestTimeAug, each of which loads the mask for itself."""
    return [branch.transforms for step in steps for branch in getattr(step, "subroutines", [])]
