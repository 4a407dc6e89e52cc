import gc
import importlib.util
import os
from types import SimpleNamespace

# ruff: noqa: E402
# Imports and tracing make millions of objects and little garbage, and Python would look for it after every 700.
gc.set_threshold(100_000)
# The tensors are small, and threads that wait for each other are slow on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
# An export with free sizes asks SymPy the same questions again and again. By default it keeps 1,000 answers.
os.environ["SYMPY_CACHE_SIZE"] = "100000"

import pytest
import torch
import triton_interpreter
from hypothesis import HealthCheck, settings
from other_device import pretend_device  # noqa: F401

# Triton reads this as it defines a kernel. With a GPU, the same tests run the real thing.
if not torch.cuda.is_available() and importlib.util.find_spec("triton"):
    os.environ["TRITON_INTERPRET"] = "1"
    triton_interpreter.speed_up()

torch.set_num_threads(1)
torch.backends.cudnn.allow_tf32 = False  # so that a GPU's float32 can be compared with a CPU's

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    # A kernel that fails its proof is passed over, and no test would notice by the values alone.
    config.addinivalue_line("filterwarnings", "error:kanmix uses PyTorch's slower operations")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def quick_collections():
    """mmengine collects garbage for each dataset, and would scan every object of every library each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def forgetting_plugins():
    """Their parts stay registered, and other tests go through everything in the registries."""
    yield
    from kanmix.plugins import public_name
    from kanmix.registry import BASES, MIXERS

    for table in (MIXERS.module_dict, BASES.module_dict):
        for name, part in list(table.items()):
            if public_name(module := getattr(part, "__module__", "")) != module:
                del table[name]


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def colour_run(tmp_path_factory):
    """A finished run on three colours. Tests only read it."""
    from run_cases import run, write_config, write_folder  # imports Triton, so not before it is set up

    root = tmp_path_factory.mktemp("colours")
    data, config, work = write_folder(root / "data"), write_config(root / "colours.py"), root / "work"
    assert run("train", config, "--data", data, "--work-dir", work) == 0
    return SimpleNamespace(
        data=data, source=config, work=work, config=work / "config.py", checkpoint=work / "epoch_3.pth"
    )
