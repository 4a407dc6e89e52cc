"""The core in a process where OpenMMLab is absent or broken."""

from pathlib import Path

import pytest
import torch
from new_process import python

import kanmix

pytestmark = pytest.mark.usefixtures("scratch")

WITHOUT_OPENMMLAB = """
import contextlib, io, sys

sys.modules.update(dict.fromkeys("mmengine mmcv mmpretrain mmdet mmseg cv2 sklearn".split()))
import timm, torch

from kanmix import *
from kanmix.cli import main

model = timm.create_model("vik_tiny", arch=dict(dims=(8,), depths=(1,)), norm_cfg=dict(type="mmpretrain.LN2d"))
backbone = ViK(dict(dims=(8,), depths=(1,)), 32, norm_cfg=dict(type="mmpretrain.LN2d")).eval()
load_weights(backbone, "run.pth")
images, expected = torch.load("expected.pth")
torch.testing.assert_close(backbone(images), expected)

teacher, student = (timm.create_model("test_convnext") for _ in range(2))
swap_mixers(student, dict(type="Norm", norm="BN"), 32)
distill(teacher, student, [images], steps=1)
assert analysis.roughness and KAN([2, 1])(torch.zeros(1, 2)).shape == (1, 1)

assert main(["list", "configs"]) == 0
assert main("bench mixer --names Pooling --size 32 --batch 1 --repeats 2".split()) == 0
for command in ("train digits --cfg-options a=1", "test run", "predict run a.png", "export run --out a.pt2",
                "explain run --out a", "compare --mixers Pooling", "swap test_convnext --data a --out b"):
    with contextlib.redirect_stderr(io.StringIO()) as told:
        assert main(command.split()) == 1
    assert "pip install '.[train]'" in told.getvalue(), (command, told.getvalue())
for function in (load_model, SwapMixers, swap_pretrained, SwapResult):
    try:
        sys.exit(function("run"))
    except ImportError as error:
        assert isinstance(error, KanmixError) and "pip install '.[train]'" in str(error)
print("All ran.")
"""

WITH_BROKEN_OPENCV = """
import sys, types
sys.modules["mmengine.runner"] = types.ModuleType("mmengine.runner")  # as under OpenMMLab's train.py
import torch, kanmix
print(kanmix.ViK(dict(dims=(8,), depths=(1,)), 8, mixer="Pooling")(torch.zeros(1, 3, 8, 8))[0].shape)
kanmix.load_model("run")
"""


def test_the_core_works_without_openmmlab_and_the_rest_names_the_extra():
    from mmengine.logging import MessageHub

    hub = MessageHub("light")
    hub.update_scalar("loss", 1.0)
    model = kanmix.ViK(dict(dims=(8,), depths=(1,)), 32, norm_cfg=dict(type="mmpretrain.LN2d")).eval()
    torch.save(dict(state_dict=model.state_dict(), message_hub=hub.state_dict()), "run.pth")
    images = torch.randn(2, 3, 32, 32)
    torch.save((images, model(images)), "expected.pth")
    done = python("-c", WITHOUT_OPENMMLAB)
    assert "All ran." in done.stdout and "digits" in done.stdout, done.stderr[-3000:]


def test_an_opencv_without_its_graphics_library_leaves_the_core_working_and_names_the_cure():
    Path("cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = python("-c", WITH_BROKEN_OPENCV)
    assert done.stdout.startswith("torch.Size([1, 8, 2, 2])")
    assert "UserWarning: Registering with OpenMMLab needs" in done.stderr
    assert "apt-get install libgl1" in done.stderr.rpartition("kanmix.load_model needs")[2]
