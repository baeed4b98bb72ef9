"""Reprojection and fill of each query view of the real records, beside numpy and SciPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from caju_dsl.kernels import geometry
from tests import geometry_peer

from ._records import episodes
from .harness import Row, median_seconds

NO_HIT = 2.3736329078674316


def predict(library, frames, camera):
    return library.fill(library.reproject(frames, camera), camera, no_hit=NO_HIT)


def rows() -> Iterator[Row]:
    seconds, gap = [], 0.0
    for frames, cameras in episodes():
        for camera in cameras:
            ours, peer = (partial(predict, library, frames, camera) for library in (geometry, geometry_peer))
            seconds.append([median_seconds(ours, 3), median_seconds(peer, 3)])
            gap = max(gap, np.abs(ours() - peer()).max())
    own_seconds, peer_seconds = np.transpose(seconds)
    yield Row(
        f"reprojection and fill, mean of {len(seconds)} real views",
        own_seconds.mean(),
        "numpy minimum.at, SciPy spsolve",
        peer_seconds.mean(),
        f"worst view {(peer_seconds / own_seconds).min():.1f}x; largest difference {gap:.0e} m",
    )
