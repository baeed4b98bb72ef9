"""The real records, as the kernels get them."""

import numpy as np

from caju_dsl.kernels.sources.layout import RGBD
from caju_dsl.kernels.sources.rgbd import Episodes

from .harness import real_manifest


def episodes():
    """Each real record's first episode: its arrived frames and its query cameras."""

    def read(file):
        return file.path.read_bytes()

    source, fields = Episodes([real_manifest()], read, contexts=["context_a"]), {str(f): f for f in RGBD.fields}
    owners = source.axes["query"].parents
    for episode in range(len(source.axes["episode"].ids)):
        frames = source.load(fields["episode.arrived"], np.array([episode]), read).values[0]
        yield frames, list(source.load(fields["query.camera"], np.flatnonzero(owners == episode), read).values)
