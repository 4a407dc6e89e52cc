import mmcv
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kanmix.openmmlab  # noqa: F401


@pytest.mark.parametrize("bands", [1, 3, 201])
@pytest.mark.parametrize("backend", ["pillow", "cv2"])
def test_any_number_of_bands_is_resized_and_padded(bands, backend):
    x = torch.randn(1, bands, 20, 30)
    image = x[0].permute(1, 2, 0).numpy()
    resized, across, down = mmcv.imresize(image, (12, 10), True, "bicubic", backend=backend)
    expected = F.interpolate(x, (10, 12), mode="bicubic", antialias=backend == "pillow")[0].permute(1, 2, 0)
    np.testing.assert_allclose(np.atleast_3d(resized), expected, atol=1e-5)
    assert (across, down) == (0.4, 0.5)
    assert np.array_equal(
        np.atleast_3d(mmcv.impad(image, padding=2)), np.pad(image, [(2, 2), (2, 2), (0, 0)])
    )
