from dataclasses import replace

import numpy as np
import pytest
import torch
import twin
from splat_cases import frames
from torch.nn.functional import interpolate

from caju_dsl.kernels import splat
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.splat.maths import SH0


@pytest.mark.parametrize("size", [[12, 15], [24, 30], [4, 5], [17, 41]])
def test_lift_puts_one_round_gaussian_on_each_valid_encoder_pixel(device, size):
    arrived = frames(3, 12, 15)
    found = twin.from_state(splat.encode(arrived, encoder="lift", size=size, scale_max=0.08, device=device))
    intrinsics, c2w, rgb, depth = twin.targets(arrived)
    depth = interpolate(depth[:, None], size, mode="nearest-exact")[:, 0]
    rgb = interpolate(rgb.permute(0, 3, 1, 2), size, mode="bilinear").permute(0, 2, 3, 1)
    view, row, column = torch.nonzero(depth).T
    z = depth[view, row, column]

    pixels = torch.stack(
        [(column.double() + 0.5) * 15 / size[1] - 0.5, (row.double() + 0.5) * 12 / size[0] - 0.5, z**0], -1
    )
    rays = c2w[view, :3, :3] @ intrinsics[view].inverse() @ pixels[..., None]
    sigma = (0.5 * z / (intrinsics[view, 0, 0] * size[1] / 15)).clamp(max=0.08)
    np.testing.assert_allclose(found.means, c2w[view, :3, 3] + z[:, None] * rays[..., 0], atol=1e-6)
    np.testing.assert_allclose(found.log_scales.exp(), sigma[:, None].expand(-1, 3), rtol=1e-6)
    np.testing.assert_allclose(found.logits.sigmoid(), 0.9, rtol=1e-6)
    np.testing.assert_allclose(found.sh[:, 0] * SH0 + 0.5, rgb[view, row, column], atol=1e-6)
    assert not found.sh[:, 1:].any()


def test_lift_renders_back_the_frame_and_ttt_improves_it(device):
    arrived = frames(3, 20, 25)
    cache = splat.encode(arrived, encoder="lift", size=[40, 50], scale_max=0.1, device=device)
    assert splat.features(cache, arrived, device=device).coverage == 1
    states = splat.ttt(cache, arrived, steps=[0, 10, 40], device=device)
    off, short, full = (splat.loss(state, arrived, device=device) for state in states)
    assert full < short < off < 0.25


def test_frames_without_depth_give_no_gaussians(device):
    arrived = replace(frames(2, 6, 7), depth=np.full((2, 6, 7), np.nan, np.float32))
    assert len(splat.encode(arrived, encoder="lift", size=[6, 7], scale_max=0.1, device=device)) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"encoder": "depthsplat"}, "needs a checkout"),
        ({"encoder": "lyft"}, "unknown encoder 'lyft'"),
        ({"size": [0, 4]}, "size must be"),
        ({"size": [4]}, "size must be"),
        ({"size": [4, 4.5]}, "size must be"),
        ({"scale_max": 0}, "scale_max must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        splat.encode(frames(1, 4, 4), **{"encoder": "lift", "size": [4, 4], "scale_max": 0.1} | arguments)
