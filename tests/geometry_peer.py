"""Reprojection and fill as the method states them, in numpy and SciPy: the oracle, and the benchmark's peer."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve


def rounded(matrix):
    return matrix.astype(np.float32).astype(np.float64)


def rays(camera):
    rows, columns = np.indices((camera.height, camera.width))
    return np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(rounded(camera.intrinsics)).T


def reproject(frames, camera):
    hits = np.full(camera.height * camera.width, np.inf)
    c2w = rounded(camera.c2w)
    w2c = np.linalg.inv(c2w)
    for source, depth in zip(frames.cameras, frames.depth, strict=True):
        valid = np.isfinite(depth) & (depth > 0)
        directions = rays(source)[valid] @ rounded(source.c2w)[:3, :3].T
        points = rounded(source.c2w)[:3, 3] + directions * (depth[valid] / np.linalg.norm(directions, axis=1))[:, None]
        u, v, z = rounded(camera.intrinsics) @ (w2c[:3, :3] @ points.T + w2c[:3, 3:])
        with np.errstate(divide="ignore", invalid="ignore"):
            u, v = u / z, v / z
        seen = (z > 2.2e-16) & (u >= 0) & (u <= camera.width - 1) & (v >= 0) & (v <= camera.height - 1)
        cells = (np.rint(v[seen]) * camera.width + np.rint(u[seen])).astype(int)
        np.minimum.at(hits, cells, np.linalg.norm(points[seen] - c2w[:3, 3], axis=1))
    return hits.reshape(camera.height, camera.width)


def fill(hits, camera, no_hit):
    hit = np.isfinite(hits).ravel()
    if not hit.any():
        return np.full(hits.shape, no_hit)
    cosine = 1 / np.linalg.norm(rays(camera), axis=-1).ravel()
    inverse = 1 / (hits.ravel() * cosine)
    cells = np.arange(hits.size).reshape(hits.shape)
    one = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    other = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    links = sparse.csr_array((np.ones(2 * len(one)), (np.r_[one, other], np.r_[other, one])), (hits.size, hits.size))
    of_holes = links[~hit]
    if not hit.all():
        inverse[~hit] = spsolve((sparse.diags_array(of_holes.sum(1)) - of_holes[:, ~hit]).tocsc(), of_holes @ inverse)
    return np.where(hit, hits.ravel(), 1 / (inverse * cosine)).reshape(hits.shape)
