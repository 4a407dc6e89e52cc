import pytest
import torch

from kanmix.ops.triton import triton_obstacle

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def test_triton_runs_on_a_gpu_or_in_its_interpreter():
    assert triton_obstacle(DEVICE) is None
    assert triton_obstacle(torch.device("meta")) == "the input is on meta"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a device on which Triton cannot start")
def test_a_device_on_which_triton_cannot_start():
    with pytest.warns(UserWarning, match="slower operations"):
        assert triton_obstacle(torch.device("cuda", 7)).startswith("Triton failed with")
