"""The checks, one for each term of the contract. Each returns what held, or raises."""

import tempfile
import types
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import listing
from ..exporting.writing import export_model
from ..registry import takes_channels_last
from .subject import Broken, Subject, cause

_OTHER_SIZES = ((1, 1), (1, 6), (5, 3), (9, 17))
#: Relative errors that pass.
_TOLERANCE, _AUTOCAST_TOLERANCE = 1e-4, 0.2


def _compare(actual: Tensor, expected: Tensor, fault: str, tolerance: float = _TOLERANCE) -> None:
    gap = ((actual - expected).norm() / expected.norm().clamp_min(1e-12)).item()
    if not gap <= tolerance:
        raise Broken(f"{fault} (relative error {gap:.1e})")


@torch.no_grad()
def _shapes(subject: Subject) -> str:
    trials = [(subject.grid, 0, size) for size in (subject.grid, *_OTHER_SIZES)]
    trials += [((7, 10), 1, size) for size in ((7, 10), (11, 8))]
    for grid, block_index, size in trials:
        for images, training in ((1, False), (2, True)):
            try:
                subject.run(subject.build(grid, block_index).train(training), subject.maps(images, size))
            except Exception as error:
                where = "built for {}×{}, on {} at {}×{}".format(
                    *grid, "a batch" if training else "one image", *size
                )
                raise Broken(f"{where}: {cause(error)}") from error
    return "it keeps the shape of odd, narrow and 1×1 maps"


@torch.no_grad()
def _parameters(subject: Subject) -> str:
    for training in (True, False):
        mixer = subject.build(subject.grid).train(training)

        def stored(mixer: nn.Module = mixer) -> dict[str, Tensor]:  # statistics may move in training
            return dict(mixer.named_parameters()) if mixer.training else mixer.state_dict(keep_vars=True)

        before = {
            n: (t, t.clone())
            for n, t in stored().items()
            if torch.is_tensor(t) and not nn.parameter.is_lazy(t)
        }
        mixer(subject.maps())
        with suppress(Exception):  # a matter for `shapes`
            mixer(subject.maps(size=_OTHER_SIZES[-1]))
        after = {name: value for name, value in stored().items() if torch.is_tensor(value)}
        if made := [
            name for name in after if name not in before or (training and after[name] is not before[name][0])
        ]:
            raise Broken(f"forward makes {listing(made, ', ')}, which no optimizer will hold")
        if changed := [
            name for name, (_, old) in before.items() if name not in after or not after[name].equal(old)
        ]:
            raise Broken(f"forward changes {listing(changed, ', ')}")
    return "forward makes none and changes none"


def _gradients(subject: Subject) -> str:
    mixer, x = subject.copy(training=True), subject.maps().requires_grad_()
    out = subject.run(mixer, x)
    if out.requires_grad:
        out.backward(torch.randn_like(out))
    learned = {"the input": x} | {name: p for name, p in mixer.named_parameters() if p.requires_grad}
    if missed := [name for name, value in learned.items() if value.grad is None or not value.grad.any()]:
        raise Broken(f"no gradient reaches {listing(missed, ', ')}")
    if broken := [name for name, value in learned.items() if not value.grad.isfinite().all()]:  # type: ignore[union-attr]
        raise Broken(f"the gradient of {listing(broken, ', ')} is not finite")
    return "they reach the input and every parameter"


@torch.no_grad()
def _input(subject: Subject) -> str:
    for training in (False, True):
        x = subject.maps()
        subject.copy(training)(given := x.clone())
        if not given.equal(x):
            raise Broken("forward writes to its input")
    return "it is left as it was"


@torch.no_grad()
def _batch(subject: Subject) -> str:
    x = subject.maps()
    alone = [
        subject.run(subject.copy(), image.repeat(len(x), 1, 1, 1))[index] for index, image in enumerate(x)
    ]
    fault = "in eval mode an image's output depends on the other images, or on chance"
    _compare(subject.run(subject.copy(), x), torch.stack(alone), fault)
    return "in eval mode the images do not mix"


def _channels_last(subject: Subject) -> str | None:
    if not takes_channels_last(subject.mixer):
        return None
    x = subject.maps()
    out = _with_backward(subject, subject.copy(), x.to(memory_format=torch.channels_last))
    _compare(
        out,
        subject.run(subject.copy(), x),
        "it claims any_layout, and a channels-last map changes its output",
    )
    return "the same output in both memory formats"


def _autocast(subject: Subject) -> str:
    x = subject.maps().bfloat16()
    expected = subject.run(subject.copy(), x.float())
    for given in (x.float(), x):  # a norm before it may give either
        out = _with_backward(subject, torch.autocast("cpu", torch.bfloat16)(subject.copy()), given)
        _compare(out, expected, "its output is far from that in float32", _AUTOCAST_TOLERANCE)
    return "it runs forward and backward in bfloat16"


def _with_backward(subject: Subject, mixer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    out = subject.run(mixer, x.detach().requires_grad_())
    if out.requires_grad:  # or else `gradients` says so
        out.sum().backward()
    return out


def _compile(subject: Subject) -> str:
    def call(mixer: nn.Module, x: Tensor) -> Tensor:
        return mixer(x)

    # Compiled graphs are kept with a function's code, and only a few for each. aot_eager needs no C++.
    fresh = types.FunctionType(call.__code__.replace(), globals())
    compiled = torch.compile(fresh, backend="aot_eager", fullgraph=True, dynamic=False)
    x = subject.maps()
    out = _with_backward(subject, partial(compiled, subject.copy()), x)
    _compare(out, subject.run(subject.copy(), x), "compiling changes its output")
    return "torch.compile takes it as one graph"


def exports(subject: Subject, suffix: str = ".pt2") -> str:
    model = nn.Sequential(nn.Conv2d(3, subject.dim, 1), subject.copy())
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Exception):
            export_model(model, Path(folder, f"any_size{suffix}"), subject.grid)
            return f"one {suffix} file serves any batch, height and width"
        export_model(model, Path(folder, f"one_size{suffix}"), subject.grid, dynamic_size=False)
    return f"a {suffix} file serves any batch, but only one height and width"


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    "shapes": _shapes,
    "parameters": _parameters,
    "gradients": _gradients,
    "input": _input,
    "batch": _batch,
    "channels last": _channels_last,
    "autocast": _autocast,
    "compile": _compile,
    "export": exports,
}


def reach(subject: Subject) -> tuple[int, int] | str:
    """From the gradient of the middle position, on a map of twice the grid's size."""
    height, width = (2 * side for side in subject.grid)
    x = subject.maps(1, (height, width)).requires_grad_()
    middle = subject.run(subject.copy(), x)[0, :, height // 2, width // 2]
    (gradient,) = torch.autograd.grad(middle, x, torch.randn_like(middle))
    gradient[..., height // 2, width // 2] = 1  # a shift reaches from here, though it reads only there
    places = gradient[0].any(0).nonzero()
    rows, columns = (places.amax(0) - places.amin(0) + 1).tolist()
    return "global" if (rows, columns) == (height, width) else (rows, columns)
