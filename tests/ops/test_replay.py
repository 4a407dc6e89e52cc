"""Training with replayed steps against training without. On a CPU, a stand-in takes the graphs' place."""

import copy
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from new_process import two_ranks
from torch.nn.parallel import DistributedDataParallel

from kanmix.ops.replay import replay_training

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")


def backbone(mixer="ContrastKAN"):
    arch = dict(preset="tiny", dims=(16,), depths=(2,))
    return timm.create_model(
        "vik_tiny", arch=arch, mixer=mixer, img_size=8, num_classes=3, drop_path_rate=0.3
    )


def train(model, device="cpu", amp=False, steps=range(7), seed=0):
    """With a smaller batch, gradients that accumulate, two passes in a step, and a parameter that is frozen."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step in steps:
        torch.manual_seed(seed + step)
        x = torch.randn(3 if step == 2 else 4, 3, 8, 8, device=device)
        next(model.parameters()).requires_grad_(step < 6)
        with torch.autocast(device, enabled=amp):
            loss = model(x).square().mean() + (model(-x).mean() if step == 5 else 0)
        loss.backward()
        losses.append(loss.item())
        if step != 3:
            optimizer.step(), optimizer.zero_grad()
    return losses, model.state_dict()


def in_fixed_memory(function, examples, events):
    """As CUDA graphs do, it writes each step's output and gradients over those of the step before."""
    function(*examples).sum().backward()  # as PyTorch warms up
    events.append("record")
    output, gradients = torch.empty_like(function(*examples)), [torch.empty_like(each) for each in examples]

    class Replay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, *parameters):
            events.append("replay")
            examples[0].copy_(x)
            with torch.enable_grad():
                ctx.output = function(*examples)
            return output.copy_(ctx.output).detach()

        @staticmethod
        def backward(ctx, grad):
            found = iter(
                torch.autograd.grad(ctx.output, [each for each in examples if each.requires_grad], grad)
            )
            return tuple(
                memory.copy_(next(found)).detach() if each.requires_grad else None
                for each, memory in zip(examples, gradients, strict=True)
            )

    return Replay.apply


def test_only_steps_like_the_recorded_one_are_replayed_and_recording_leaves_no_trace():
    events, plain = [], backbone()
    replay_training(replayed := copy.deepcopy(plain), partial(in_fixed_memory, events=events))
    torch.testing.assert_close(train(replayed), train(plain), rtol=0, atol=0)
    assert events == ["record", *["replay"] * 4, "record", "replay"]
    x = torch.randn(4, 3, 8, 8)
    copy.deepcopy(replayed)(x), replayed.eval()(x)
    with list(replayed.train().modules())[-1].register_forward_hook(lambda *_: events.append("hook")):
        replayed(x)
    assert events[7:] == ["hook"]


def resume_in_this_process_of_two():
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    events, plain, seed = [], backbone(), 100 * torch.distributed.get_rank()

    def go(model, steps):
        return train(DistributedDataParallel(model, broadcast_buffers=False), steps=steps, seed=seed)

    model = copy.deepcopy(plain)
    for steps in (range(1), range(1, 6)):
        replay_training(model := copy.deepcopy(model), partial(in_fixed_memory, events=events))
        torch.testing.assert_close(go(model, steps), go(plain, steps), rtol=0, atol=0)
    print(*events)


@pytest.mark.slow
def test_two_processes_replay_and_resume_as_they_train_eagerly():
    printed = two_ranks(
        "-c", "import test_replay as t; t.resume_in_this_process_of_two()", cwd=Path(__file__).parent
    )
    assert printed.count("record replay record replay replay replay\n") == 2


@NEEDS_GPU
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("mixer", ["ContrastKAN", "MultiPatchRBFKANPlus", "MultiPatchRBFKAN"])
def test_cuda_graphs_train_as_eager_steps_do(mixer, amp):
    plain = backbone(mixer).cuda()
    replay_training(replayed := copy.deepcopy(plain))
    torch.testing.assert_close(train(replayed, "cuda", amp), train(plain, "cuda", amp), rtol=1e-3, atol=1e-4)
    assert replayed._compiled_call_impl.replay is not None
