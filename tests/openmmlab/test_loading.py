"""Batches from memory against mmpretrain's own steps, image by image."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.registry import DefaultScope
from PIL import Image

import kanmix
from kanmix.openmmlab.loading import MemoryLoader, SeededBatches, build_loader, pixel_store, suitable_workers
from kanmix.openmmlab.loading.resampling import resize_windows

CPU = torch.device("cpu")
LOAD, PACK, FLIP = dict(type="LoadImage"), dict(type="PackInputs"), dict(type="RandomFlip", prob=0.5)
PILLOW = dict(backend="pillow", interpolation="bicubic")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("sizes")
    for index, size in enumerate([(20, 20), (31, 20), (20, 45), (160, 120)]):
        (root / "ab"[index % 2]).mkdir(exist_ok=True)
        coarse = np.random.default_rng(index).integers(1, 255, (4, 4, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize(size, Image.BILINEAR).save(root / "ab"[index % 2] / f"{index}.png")
    return root


def loader(folder, steps, memory=1, wrapper=None, device=CPU, **more):
    dataset = dict(type="CustomDataset", data_root=str(folder), pipeline=[LOAD, *steps, PACK])
    config = dict(
        dataset={**wrapper, "dataset": dataset} if wrapper else dataset,
        sampler=dict(type="DefaultSampler", shuffle=False),
        collate_fn=dict(type="default_collate"),
        **{"batch_size": 4, "num_workers": 0, **more},
    )
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        built = build_loader(config, device, memory, for_training=True, seed=0)
    built.batch_sampler.start(0, 0, 0, endless=False)
    return built


def batches(built, count):
    for step in range(count):
        built.batch_sampler.start(0, 0, step, endless=False)
        yield next(iter(built))


@pytest.mark.parametrize("wrapper", [None, dict(type="RepeatDataset", times=2)])
def test_fixed_steps_give_the_same_batches(folder, wrapper):
    steps = [dict(type="ResizeEdge", scale=12, **PILLOW), dict(type="CenterCrop", crop_size=10)]
    held, read = (loader(folder, steps, memory, wrapper, batch_size=3) for memory in (1, 0))
    assert isinstance(held, MemoryLoader) and not isinstance(read, MemoryLoader) and len(held) == len(read)
    for ours, theirs in zip(held, read, strict=True):
        assert torch.equal(ours["inputs"], theirs["inputs"])
        for one, other in zip(ours["data_samples"], theirs["data_samples"], strict=True):
            assert (one.img_path, one.gt_label.tolist()) == (other.img_path, other.gt_label.tolist())


def test_crops_and_flips_give_the_same_set_of_pictures(folder):
    steps = [
        dict(type="ResizeEdge", scale=3, **PILLOW),
        dict(type="RandomCrop", crop_size=4, padding=1),
        FLIP,
    ]
    ours, theirs = (
        {
            image.numpy().tobytes()
            for batch in batches(loader(folder, steps, memory), 120)
            for image in batch["inputs"]
        }
        for memory in (1, 0)
    )
    assert ours == theirs and len(ours) > 40


def test_a_resized_crop_is_mmpretrains(folder):
    """Both draw the same windows from a step's seed. The large image is shrunk as it is stored."""
    steps = [dict(type="RandomResizedCrop", scale=(16, 12), crop_ratio_range=(0.35, 1), **PILLOW)]
    for ours, theirs in zip(*(batches(loader(folder, steps, memory), 5) for memory in (1, 0)), strict=True):
        gaps = (ours["inputs"].float() - theirs["inputs"]).abs().flatten(1)
        assert gaps[:3].mean(1).max() < 6 and gaps[0].max() <= 1


@settings(max_examples=30)
@given(st.lists(st.integers(1, 40), min_size=4, max_size=4), st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_is_pillows(sides, interpolation):
    height, width, *size = sides
    images = torch.randint(64, 192, (1, 41, 41, 3), dtype=torch.uint8)
    ours = resize_windows(images, torch.tensor([[height]]), torch.tensor([[width]]), size, interpolation)
    theirs = Image.fromarray(images[0, :height, :width].numpy()).resize(
        size[::-1], getattr(Image, interpolation.upper())
    )
    assert np.abs(ours[0].numpy() - np.asarray(theirs, int)).max() <= 1


@pytest.mark.parametrize(
    "steps, memory",
    [
        ([dict(type="RandomCrop", crop_size=8)], 1e-6),
        ([dict(type="RandomCrop", crop_size=8, padding=1, pad_val=9)], 1),
        ([dict(type="RandomResizedCrop", scale=8)], 1),
        ([dict(type="CenterCrop", crop_size=8), dict(type="RandomGrayscale", keep_channels=True)], 1),
        ([dict(type="CenterCrop", crop_size=8), dict(type="RandomFlip", prob=0.5, direction="vertical")], 1),
    ],
)
def test_other_steps_and_larger_data_are_read_as_written(folder, steps, memory):
    assert not isinstance(loader(folder, steps, memory), MemoryLoader)


def test_workers_do_not_change_the_batches(folder):
    steps = [dict(type="RandomResizedCrop", scale=8), FLIP]
    alone, shared = (loader(folder, steps, num_workers=workers, batch_size=1) for workers in (0, 2))
    assert all(torch.equal(one["inputs"], other["inputs"]) for one, other in zip(alone, shared, strict=True))


@pytest.mark.parametrize(
    "crop",
    [dict(type="RandomCrop", crop_size=16, padding=2), dict(type="RandomResizedCrop", scale=8, **PILLOW)],
)
def test_batches_are_made_on_the_device(folder, crop, pretend_device):
    there, here = (
        next(iter(loader(folder, [crop, FLIP], device=device)))["inputs"] for device in (pretend_device, CPU)
    )
    assert there.device == pretend_device and torch.equal(there.cpu(), here)


@pytest.mark.parametrize(
    "usable, environment",
    [
        (8, {}),
        (32, dict(LOCAL_WORLD_SIZE="4")),
        (8, dict(SLURM_NTASKS_PER_NODE="8", SLURM_CPUS_PER_TASK="8", SLURM_CPUS_ON_NODE="64")),
        (64, dict(SLURM_NTASKS_PER_NODE="8", SLURM_CPUS_PER_TASK="8", SLURM_CPUS_ON_NODE="64")),
        (8, dict(SLURM_NTASKS_PER_NODE="8", SLURM_CPUS_ON_NODE="64")),
        (32, dict(SLURM_STEP_TASKS_PER_NODE="4(x2),3", SLURM_CPUS_ON_NODE="32")),
        (64, dict(SLURM_NTASKS_PER_NODE="1", SLURM_CPUS_PER_TASK="64", LOCAL_WORLD_SIZE="8")),
    ],
)
def test_workers_suit_a_process_that_has_eight_cores_to_itself(usable, environment, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(usable), raising=False)
    monkeypatch.setattr("os.environ", environment)
    assert (suitable_workers(torch.device("cuda")), suitable_workers(CPU)) == (7, 2)


def test_an_endless_run_with_no_whole_batch_is_refused():
    batches = SeededBatches(torch.utils.data.BatchSampler(range(3), 4, drop_last=True))
    batches.start(0, 0, 0, endless=True)
    with pytest.raises(kanmix.KanmixError, match="do not fill one batch"):
        next(iter(batches))


@pytest.mark.parametrize("count, size, lengths", [(9, 4, [4, 4, 4]), (10, 4, [4, 4, 2]), (2, 1, [1, 1])])
def test_no_image_is_left_alone_in_a_batch(count, size, lengths):
    batches = SeededBatches(torch.utils.data.BatchSampler(range(count), size, drop_last=False))
    batches.start(0, 0, 0, endless=False)
    found = [list(batch) for batch in batches]
    assert [len(set(batch)) for batch in found] == lengths and len(batches) == len(lengths)
    assert set().union(*found) == set(range(count))


@pytest.mark.parametrize("kib, fits", [(1600, True), (800, False)])
def test_the_limit_bounds_what_is_held_at_any_time(tmp_path, monkeypatch, kib, fits):
    """Each crop is 12 KiB, and a view of an image of 108 KiB."""
    (tmp_path / "a").mkdir()
    for index in range(80):
        Image.new("RGB", (192, 192), (index, 0, 0)).save(tmp_path / f"a/{index:02}.bmp")
    monkeypatch.setattr(pixel_store, "_BLOCK_BYTES", 2**16)
    steps = [dict(type="CenterCrop", crop_size=64)]
    loader(tmp_path, steps)  # whatever is imported on first use
    tracemalloc.start()
    built = loader(tmp_path, steps, kib / 2**20)
    _, peak = tracemalloc.get_traced_memory()  # all but the store's blocks and the tensor
    tracemalloc.stop()
    assert isinstance(built, MemoryLoader) == fits
    assert peak + (built.images.nbytes if fits else 0) < kib * 2**10
    assert [image[2, 0, 0] for batch in built for image in batch["inputs"]] == list(range(80))
