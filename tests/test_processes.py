"""What only real processes show: signals, several ranks, other people's scripts, and an installed package."""

import json
import os
import platform
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mmpretrain
import pytest
import torch
from new_process import python
from reference_cases import relative_error
from run_cases import run, same_weights, saved_weights, write_image

ROOT = Path(__file__).parent.parent
pytestmark = [
    pytest.mark.usefixtures("scratch"),
    pytest.mark.skipif(os.name != "posix", reason="signals and bash"),
]


def call(*command, check=True, path=(), **environment):
    search = os.pathsep.join([*map(str, path), os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": search, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or not check, done.stdout[-2000:] + done.stderr[-4000:]
    return done


@pytest.mark.slow
def test_mmpretrains_own_train_script_runs_and_resumes_our_config(colour_run):
    script = Path(mmpretrain.__file__).parent / ".mim/tools/train.py"
    Path("w").mkdir()
    shutil.copy(colour_run.work / "epoch_1.pth", "w")
    done = python(script, colour_run.config, "--work-dir", "w", "--resume")
    assert "resumed epoch: 1" in done.stdout, done.stderr
    assert same_weights("w/epoch_3.pth", colour_run.checkpoint)


@pytest.mark.slow
def test_predict_prints_nothing_but_json(colour_run):
    image = colour_run.data / "val/red/0.png"
    done = call(
        sys.executable, "-m", "kanmix", "predict", colour_run.config, colour_run.checkpoint, image, "--json"
    )
    assert json.loads(done.stdout)[0]["predictions"][0]["class"] == "red"


@pytest.mark.slow
def test_two_kills(colour_run, monkeypatch, capsys):
    options = "--kills", "2", "--epochs", "12", "--longest-delay", "0.1", str(colour_run.config)
    monkeypatch.setattr(sys, "argv", ["kill_and_resume.py", *options])
    runpy.run_path(str(ROOT / "tools/kill_and_resume.py"), run_name="__main__")
    assert "Resumed after 2 kills" in capsys.readouterr().out


@pytest.mark.slow
def test_ctrl_c_says_how_to_resume(colour_run):
    command = [
        sys.executable,
        "-u",
        ROOT / "tools/train.py",
        colour_run.config,
        "--work-dir",
        "w",
        "--epochs",
        "999",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.default_int_handler
        ),  # a background job ignores it
    ) as process:
        next(line for line in process.stdout if "Epoch(val)" in line)
        process.send_signal(signal.SIGINT)
        error = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in error
    assert re.search(r"kanmix train w --resume", error)


ONE_STEP = """
_base_ = [{base!r}]
model = dict(backbone=dict(drop_path_rate=0.0, with_cp=True), train_cfg=None)
train_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))
optim_wrapper = dict(_delete_=True, optimizer=dict(type="SGD", lr=0.05, momentum=0.9))
param_scheduler = None
train_cfg = dict(max_epochs=1)
"""


@pytest.mark.slow
def test_two_processes_equal_one_with_the_doubled_batch(colour_run, scratch, capsys):
    """After one step, SGD's momentum is the gradient. The 24 images are one batch, and 11 validate."""
    shutil.copytree(colour_run.data, "data")
    for index in range(2):
        write_image(scratch / f"data/val/blue/wrong{index}.png", (210, 40, 40))
    Path("step.py").write_text(ONE_STEP.format(base=str(colour_run.source)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def flags(folder, batch):
        start = f"load_from={colour_run.checkpoint}"
        return [
            "--data",
            "data",
            "--work-dir",
            folder,
            "--cfg-options",
            start,
            f"train_dataloader.batch_size={batch}",
        ]

    two = call(
        ROOT / "tools/dist_train.sh", "step.py", 2, *flags("two", 12), PORT=port, CUDA_VISIBLE_DEVICES=""
    )
    assert run("train", "step.py", *flags("one", 24)) == 0
    figures = [
        re.findall(r"validation top-1 \(%\): (\S+)", out) for out in (two.stdout, capsys.readouterr().out)
    ]
    assert figures == [["81.82"], ["81.82"]]  # 9 of 11
    states = [
        torch.load(f"{name}/epoch_1.pth", weights_only=True)["optimizer"]["state"] for name in ("two", "one")
    ]
    assert len(states[0]) == sum("mask" not in key for key in saved_weights("one/epoch_1.pth"))
    for index, state in states[1].items():
        assert relative_error(states[0][index]["momentum_buffer"], state["momentum_buffer"]) < 1e-4


def test_the_slurm_script_asks_srun_for_the_job(scratch):
    (scratch / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (scratch / "srun").chmod(0o755)
    script = ROOT / "tools/slurm_train.sh"
    words = call(
        script, "gpu", "my job", "digits", "my dir", "--amp", path=[scratch], GPUS="16"
    ).stdout.splitlines()
    assert {"--partition=gpu", "--job-name=my job", "--ntasks=16", "--ntasks-per-node=8"} <= set(words)
    assert words[-7:] == [
        str(ROOT / "tools/train.py"),
        "digits",
        "--work-dir",
        "my dir",
        "--launcher",
        "slurm",
        "--amp",
    ]


@pytest.mark.slow
def test_an_installed_wheel_holds_the_configs_and_trains(scratch):
    source = scratch / "source"
    for folder in ("kanmix", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    files = {str(f.relative_to(source)).removeprefix("kanmix/") for f in source.glob("*/**/*") if f.is_file()}
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "-t",
        "site",
        source,
    )
    shutil.rmtree(source)
    assert not [file for file in files if not (scratch / "site/kanmix" / file).is_file()]
    code = "import kanmix.cli, kanmix.openmmlab.config as c; print(c.CONFIG_ROOT); kanmix.cli.main()"
    shown = call(
        sys.executable, "-c", code, "train", "digits", "--epochs", 1, PYTHONPATH=str(scratch / "site")
    ).stdout
    assert shown.startswith(str(scratch / "site/kanmix/configs")) and "Training finished" in shown


@pytest.mark.slow
def test_mmpretrain_imports_beside_current_transformers():
    done = python("-c", "import kanmix, mmpretrain.models, transformers")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="glibc's allocator")
@pytest.mark.parametrize("largest_threshold", [2**31, 2**25], ids=["glibc 2.35", "earlier"])
def test_the_command_keeps_freed_memory_however_much_a_step_takes(largest_threshold):
    # Handing it back took the next subject of a benchmark ten times its own time.
    code = """
import ctypes, runpy, sys
libc = ctypes.CDLL(None)
mallopt, ctypes.CDLL = libc.mallopt, lambda _: libc
libc.mallopt = lambda setting, value: 0 if value > int(sys.argv[2]) else mallopt(setting, value)
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
start = libc.sbrk(0)
for block in [libc.malloc(2**29) for _ in range(5)]:
    libc.free(ctypes.c_void_p(block))
print((libc.sbrk(0) - start) / 2**29)
"""
    kept = call(sys.executable, "-c", code, ROOT / "kanmix/process.py", largest_threshold).stdout
    assert round(float(kept)) == 5
