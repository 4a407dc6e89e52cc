"""Nothing in a file of weights, or in a host's JSON, gets to run: on any route."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.torch
import torch
from host_cases import publish
from reference_cases import DATA
from run_cases import run

import kanmix

pytestmark = pytest.mark.slow

CALL = dict(type="os.mkdir", path="ran")
HOST = dict(type="TimmBackbone", model_name="test_vit", img_size=32, in_channels=3)
SWAP = dict(type="SwapMixers", backbone=HOST, input_size=32)
BACKBONES = {
    "a function": CALL,
    "a module": dict(type="planted"),
    "a scope": {**SWAP, "backbone": {**HOST, "_scope_": "planted"}, "_scope_": "planted"},
    "a host": {**SWAP, "backbone": CALL},
    "a norm": dict(type="ViK", arch="tiny", norm_cfg=dict(type="planted.Norm")),
    "a mixer's norm": {**SWAP, "mixer": dict(type="MultiPatchRBFKANPlus", norm="planted")},
    "a key": {**SWAP, "backbone": {**HOST, "pretrained_cfg_overlay": {"': open('ran', 'w'), '": 0}}},
}


@pytest.fixture(autouse=True)
def planted(scratch, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(scratch)
    yield
    assert not Path("ran").exists()


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_a_checkpoints_backbone(backbone, colour_run):
    settings = f"model = {dict(backbone=backbone, head=None)!r}\ncustom_imports = dict(imports='planted')"
    torch.save(dict(meta=dict(cfg=settings), state_dict=dict(x=torch.zeros(1))), "given.pth")
    assert run("train", "--data", colour_run.data, "--init", "given.pth") == 1
    assert run("train", "--data", colour_run.data, "--cfg-options", "load_from=given.pth") == 1
    with pytest.raises(kanmix.KanmixError):
        kanmix.load_swapped("given.pth")


def test_the_config_in_a_folder_of_weights_alone(colour_run):
    file = DATA / "runs_0_3_0/swap/model.safetensors"
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    meta = json.loads(metadata["kanmix_meta"])
    meta["cfg"] += f"\nmodel = {dict(type='ImageClassifier', backbone=CALL)!r}\nvisualizer = {CALL!r}"
    meta["cfg"] += f"\ndefault_scope = 'planted'\ntest_dataloader = dict(dataset=dict(pipeline=[{CALL!r}]))"
    Path("theirs").mkdir()
    metadata["kanmix_meta"] = json.dumps(meta)
    safetensors.torch.save_file(safetensors.torch.load_file(file), "theirs/model.safetensors", metadata)
    assert run("predict", "theirs", colour_run.data / "val/red/0.png") == 0
    assert run("test", "theirs", "--data", shutil.copytree(DATA / "runs_0_2_0/classifier/data", "data")) == 0


@pytest.mark.parametrize("arguments", [CALL, dict(_scope_="planted"), {"': open('ran', 'w'), '": 0}])
def test_the_arguments_of_a_published_host(arguments, colour_run, scratch):
    host = publish("resnet", scratch / "host")
    config = json.loads(Path("host/config.json").read_text())
    Path("host/config.json").write_text(json.dumps({**config, "model_args": arguments}))
    run("train", "--data", colour_run.data, "--host", host, "--epochs", 1, "--work-dir", "w")
    with suppress(kanmix.KanmixError):
        kanmix.load_model("w")
