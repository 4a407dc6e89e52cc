"""Training with replayed steps against training without. On a CPU, the recording is the function itself."""

import copy

import pytest
import timm
import torch

from kanmix.ops.replay import replay_training

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")


def backbone(mixer="ContrastKAN"):
    arch = dict(preset="tiny", dims=(16,), depths=(2,))
    return timm.create_model(
        "vik_tiny", arch=arch, mixer=mixer, img_size=8, num_classes=3, drop_path_rate=0.3
    )


def train(model, device="cpu", amp=False):
    """With a smaller batch, gradients that accumulate, two passes in a step, and a parameter that is frozen."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step, batch in enumerate([4, 4, 3, 4, 4, 4, 4]):
        torch.manual_seed(step)
        x = torch.randn(batch, 3, 8, 8, device=device)
        next(model.parameters()).requires_grad_(step < 6)
        with torch.autocast(device, enabled=amp):
            loss = model(x).square().mean() + (model(-x).mean() if step == 5 else 0)
        loss.backward()
        losses.append(loss.item())
        if step != 3:
            optimizer.step(), optimizer.zero_grad()
    return losses, model.state_dict()


def test_only_steps_like_the_recorded_one_are_replayed_and_recording_leaves_no_trace():
    events = []

    def record(function, examples):
        function(*examples).sum().backward()  # as PyTorch warms up
        events.append("record")
        return lambda *tensors: (events.append("replay"), function(*tensors))[1]

    plain = backbone()
    replay_training(replayed := copy.deepcopy(plain), record)
    torch.testing.assert_close(train(replayed), train(plain), rtol=0, atol=0)
    assert events == ["record", *["replay"] * 4, "record", "replay"]
    x = torch.randn(4, 3, 8, 8)
    copy.deepcopy(replayed)(x), replayed.eval()(x)
    with list(replayed.train().modules())[-1].register_forward_hook(lambda *_: events.append("hook")):
        replayed(x)
    assert events[7:] == ["hook"]


@NEEDS_GPU
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("mixer", ["ContrastKAN", "MultiPatchRBFKANPlus", "MultiPatchRBFKAN"])
def test_cuda_graphs_train_as_eager_steps_do(mixer, amp):
    plain = backbone(mixer).cuda()
    replay_training(replayed := copy.deepcopy(plain))
    torch.testing.assert_close(train(replayed, "cuda", amp), train(plain, "cuda", amp), rtol=1e-3, atol=1e-4)
    assert replayed._compiled_call_impl.replay is not None
