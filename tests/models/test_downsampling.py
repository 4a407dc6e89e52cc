"""Each way of the downsampling convolution against PyTorch's own, in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from kanmix.models.downsampling import Downsampling


@settings(max_examples=40)
@given(
    st.sampled_from([(3, 2, 1), (7, 4, 2), (3, 1, 1), (2, 2, 0)]),
    st.tuples(st.integers(0, 2), st.sampled_from([1, 3]), st.integers(3, 12), st.integers(3, 12)),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_values_and_gradients(geometry, shape, weight_format):
    layer = Downsampling(shape[1], 64, *geometry).double().to(memory_format=weight_format)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    found, wanted = (
        [out, *torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])]
        for out in (layer(x), F.conv2d(x, layer.weight, layer.bias, *geometry[1:]))
    )
    torch.testing.assert_close(found, wanted)
    assert not shape[0] or found[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "change", [dict(dilation=2), dict(padding_mode="reflect"), dict(groups=2), dict(padding="valid")]
)
def test_any_other_convolution_runs_as_written(change):
    layer, x = Downsampling(2, 64, 3, 2, **{"padding": 1, **change}), torch.randn(1, 2, 4, 4)
    torch.testing.assert_close(layer(x), torch.nn.Conv2d.forward(layer, x))


@pytest.mark.parametrize(
    "shape, cause", [((1, 4, 4, 4), "to have 3 channels"), ((1, 3, 2, 2), "Kernel size")]
)
def test_an_image_that_does_not_fit_gets_pytorchs_own_error(shape, cause):
    with pytest.raises(RuntimeError, match=cause):
        Downsampling(3, 64, 7, 4, 2)(torch.zeros(shape))
