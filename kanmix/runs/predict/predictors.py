"""A run or an exported file as a predictor, and streaming image files through one in batches."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ...data.bands import Bands, preview
from ...data.images import check_picture, read_image
from ...devices import check_device
from ...errors import KanmixError
from ...exporting import METADATA_VERSION
from ...exporting.formats import format_of
from ...models.windows import in_windows
from ...openmmlab.export.photos import for_photo
from ...openmmlab.export.preprocessing import Preprocessing
from ...recipes.bands import bands_in
from ...recipes.trained import Trained

#: Ready for JSON: `image`, and either `predictions` or the `error` that kept it from a result.
Record = dict[str, Any]
#: A file and what was made of it.
_Read = tuple[str, Any]

#: The most images in a batch, and the most values in all of them. Larger ones overflow a CPU thread's cache.
_MOST_IMAGES, _THREAD_VALUES, _GPU_VALUES = 128, 320_000, 2**24
_MOST_THREADS = 16


class Predictor:
    """A model with its preprocessing. `facts` holds its `classes`.

    For each image, it gives a classifier's scores; a segmenter's labels; or a detector's boxes, scores, labels
    and any masks.
    """

    task: str  # 'classification', 'detection' or 'segmentation'
    facts: Mapping[str, Any]
    device: torch.device
    #: What it takes, if not 8-bit pictures.
    bands: Bands | None
    #: If False, a volume stands for its first slice.
    refuses_volumes: bool

    def prepare(self, path: str) -> dict[str, Any]:
        """An item, with its tensor under `inputs`. Several threads call this at once."""
        if self.refuses_volumes and not self.bands:
            check_picture(path)
        return self._item(path)

    def _item(self, path: str) -> dict[str, Any]:
        raise NotImplementedError

    def picture(self, path: str) -> Image.Image:
        """To draw the result on."""
        return preview(self.bands.read(path)) if self.bands else read_image(path)

    def __call__(self, items: Sequence[Any]) -> Sequence[Any]:
        """The result, on the CPU, for each of some items of one shape."""
        raise NotImplementedError


class RunPredictor(Predictor):
    """With the preprocessing of the run's tests. `model` is in evaluation mode."""

    def __init__(self, trained: Trained, device: str | None = None) -> None:
        self.task, self.predict = trained.task.exported_name, trained.task.predict
        self.pipeline, self.facts = trained.pipeline(), trained.facts
        self.model, self.device = trained.model(device), check_device(device)
        self.bands, self.refuses_volumes = bands_in(trained.cfg), trained.cfg.get("refuse_volumes", False)

    def _item(self, path: str) -> dict[str, Any]:
        try:
            return self.pipeline(dict(img_path=path, img_id=0))
        except Exception:
            self.picture(path)  # if the file is at fault, this names it and the cause
            raise

    def __call__(self, items: Sequence[Any]) -> Sequence[Any]:
        return self.predict(self.model, items)


class ExportedFile(Predictor):
    """Run by its metadata alone."""

    def __init__(self, path: Path, device: str | None = None) -> None:
        if not path.is_file():
            raise KanmixError(f"There is no file {path}.")
        file, is_onnx = format_of(path, writing=False), path.suffix.lower() == ".onnx"
        self.device = check_device(device or ("cpu" if is_onnx else None))
        if is_onnx and self.device.type != "cpu":
            raise KanmixError(
                "kanmix runs an ONNX file on the CPU. For another --device, export a .pt2 file."
            )
        try:
            self.run, metadata = file.read(path, self.device)
            self.facts = json.loads(metadata)
        except Exception as error:  # each runtime has errors of its own
            raise KanmixError(f"Cannot open {path} as an exported model: {error}") from error
        self._check_facts(path)
        self.task, self.takes_photos = self.facts["task"], self.facts["holds_preprocessing"]
        self.preprocessing = Preprocessing.from_metadata(self.facts)
        self.bands, self.refuses_volumes = self.preprocessing.bands, self.facts.get("refuse_volumes", False)
        self.preprocessing.check_known(f"So {path} cannot be run on photos here: name its run instead.")

    def _check_facts(self, path: Path) -> None:
        if not {"version", "steps"} <= self.facts.keys():
            raise KanmixError(
                f"{path} does not say how to resize and crop a photo. "
                "Export it again with `kanmix export RUN --out FILE`, or name the run in its place."
            )
        if self.facts["version"] not in range(1, METADATA_VERSION + 1):
            raise KanmixError(f"{path} has metadata of version {self.facts['version']}. Upgrade kanmix.")
        if self.facts["task"] == "features":
            raise KanmixError(
                f"{path} gives a backbone's features, and no predictions. Export the whole model."
            )

    def _item(self, path: str) -> dict[str, Any]:
        photo = self.preprocessing.read(path)
        inputs = torch.from_numpy(photo) if self.takes_photos else self.preprocessing.with_libraries(photo)
        return dict(inputs=inputs, photo=photo.shape[:2])

    def __call__(self, items: Sequence[Any]) -> Sequence[Any]:
        images = torch.stack([item["inputs"] for item in items])
        outputs: Any
        if windows := self.facts.get("windows"):
            outputs = in_windows(lambda window: self.run(window.contiguous())[0], images, **windows)
        else:
            outputs = self.run(images) if self.task == "detection" else self.run(images)[0]
        if not self.takes_photos:  # only a classifier, which needs no size, gets several at once
            outputs = for_photo(outputs, self.facts, images.shape[2:], items[0]["photo"])
        if self.task == "detection":
            return [[field.cpu() for field in outputs]]
        return (outputs.argmax(1) if self.task == "segmentation" else outputs).cpu()


def predicted(
    predictor: Predictor,
    paths: Iterable[str],
    describe: Callable[[str, Any], Record],
    batch_size: int | None = None,
) -> Iterator[Record]:
    """A record for each file in order, with what `describe` makes of the file and its result."""
    values = _THREAD_VALUES * torch.get_num_threads() if predictor.device.type == "cpu" else _GPU_VALUES

    def fitting(item: Any) -> int:
        return batch_size or max(1, min(_MOST_IMAGES, values // item["inputs"].numel()))

    for batch in _in_batches(_read_ahead(predictor.prepare, paths, fitting), fitting):
        if isinstance(batch[0][1], KanmixError):
            yield {"image": batch[0][0], "error": str(batch[0][1])}
            continue
        try:
            with torch.no_grad():
                results = predictor([item for _, item in batch])
        except (KanmixError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # each runtime refuses a size with errors of its own
            shape, cause = tuple(batch[0][1]["inputs"].shape), str(error).strip().partition("\n")[0]
            for path, _ in batch:
                yield {
                    "image": path,
                    "error": f"The model cannot take {path}, which reaches it as {shape}: {cause}",
                }
            continue
        for (path, _), result in zip(batch, results, strict=True):
            yield {"image": path, **describe(path, result)}


def _read_ahead(
    prepare: Callable[[str], Any], paths: Iterable[str], fitting: Callable[[Any], int]
) -> Iterator[_Read]:
    """About a batch ahead. An unreadable file's item is its error."""

    def read(path: str) -> _Read:
        try:
            return path, prepare(path)
        except KanmixError as error:
            return path, error

    ahead = threads = min(_MOST_THREADS, os.cpu_count() or 1)
    pool, pending = ThreadPoolExecutor(threads), deque[Future[_Read]]()
    try:
        for path in paths:
            pending.append(pool.submit(read, path))
            while len(pending) > ahead:
                yield (done := pending.popleft().result())
                ahead = threads + (0 if isinstance(done[1], KanmixError) else fitting(done[1]))
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_batches(files: Iterable[_Read], fitting: Callable[[Any], int]) -> Iterator[list[_Read]]:
    """Neighbours of one shape together, and each error alone."""
    batch: list[_Read] = []
    for path, item in files:
        is_error = isinstance(item, KanmixError)
        if batch and (is_error or item["inputs"].shape != batch[0][1]["inputs"].shape):
            yield batch
            batch = []
        batch.append((path, item))
        if is_error or len(batch) == fitting(item):
            yield batch
            batch = []
    if batch:
        yield batch
