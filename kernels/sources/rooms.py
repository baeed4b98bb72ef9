"""What a generated room holds: its walls, its furniture and a camera's path through it. The world's z points up."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Triple = tuple[float, float, float]

WALL_SLOTS = 3  # pieces of furniture that fit along one wall
EMPTY_SLOT_SHARE = 0.15


class Solid(NamedTuple):
    """A box, or the ellipsoid inside it."""

    centre: Vector
    half: Vector
    axes: Vector  # (3, 3), from the solid's frame to the world
    rounded: bool
    material: int


class Room(NamedTuple):
    half: Vector  # the room spans -half to half in x and y, and 0 to 2 * half in z
    solids: list[Solid]
    materials: int  # the first three are the two pairs of walls and the ceiling, the fourth the floor


class _Part(NamedTuple):
    """In its piece's frame: x along the wall, y out from the piece's middle, z up from the floor."""

    base: Triple  # the middle of its underside
    size: Triple
    rounded: bool = False
    own_material: bool = False


_Piece = Callable[[np.random.Generator, float, float], Iterator[_Part]]


def furnish(rng: np.random.Generator) -> Room:
    half = rng.uniform((2.0, 2.0, 1.2), (2.6, 2.6, 1.45))
    solids: list[Solid] = []
    materials = 4

    def put(parts: Iterator[_Part], position: Vector, angle: float) -> None:
        nonlocal materials
        axes, shared = _turn(angle), materials
        for base, size, rounded, own_material in parts:
            materials += own_material
            centre = position + axes @ np.add(base, (0, 0, size[2] / 2))
            solids.append(Solid(centre, np.divide(size, 2), axes, rounded, materials if own_material else shared))
        materials += 1

    pieces: list[_Piece] = [_table, _cabinet, _shelves, _sofa, _chair]
    for wall in range(4):
        angle, along, away = wall * np.pi / 2, half[wall % 2], half[1 - wall % 2]
        pitch = 2 * (along - 0.3) / WALL_SLOTS
        for slot in range(WALL_SLOTS):
            x = (slot - (WALL_SLOTS - 1) / 2) * pitch
            if rng.random() < 0.5:
                put(_picture(rng), _turn(angle) @ (x, -away, 0), angle)
            if rng.random() > EMPTY_SLOT_SHARE:
                width, depth = pitch * rng.uniform(0.55, 0.9), rng.uniform(0.35, 0.7)
                position = _turn(angle) @ (x, depth / 2 + rng.uniform(0.03, 0.2) - away, 0)
                put(pieces[rng.integers(len(pieces))](rng, width, depth), position, angle + rng.normal(0, 0.08))
    angle = rng.uniform(0, np.pi)
    put(_table(rng, rng.uniform(0.8, 1.3), rng.uniform(0.5, 0.8)), np.zeros(3), angle)
    put(_chair(rng, 0.45, 0.45), _turn(angle) @ (0, -0.65, 0), angle + rng.normal(0, 0.3))
    return Room(half, solids, materials)


def walk(rng: np.random.Generator, frames: int) -> list[Vector]:
    """Camera-to-world poses that circle the middle table. The view keeps turning, so late frames see new ground."""
    headings = rng.uniform(0, 2 * np.pi) + rng.choice((-1, 1)) * np.radians(rng.uniform(7, 13, frames)).cumsum()
    radius, height, tilt = rng.uniform((0.6, 1.25, 0.33), (0.9, 1.55, 0.55))
    poses = []
    for heading in headings:
        pitch, roll = rng.normal((tilt, 0), (0.04, 0.03))
        level = _turn(heading)[:, 0]
        forward = level * np.cos(pitch) - (0, 0, np.sin(pitch))
        right = -_turn(heading)[:, 1]
        pose = np.eye(4)
        pose[:3, :3] = np.column_stack([right, np.cross(forward, right), forward]) @ _turn(roll)
        pose[:3, 3] = rng.normal((0, 0, height), 0.025) - radius * level
        poses.append(pose)
    return poses


def _turn(angle: float) -> Vector:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _legs(width: float, depth: float, height: float) -> Iterator[_Part]:
    for x in (0.05 - width / 2, width / 2 - 0.05):
        for y in (0.05 - depth / 2, depth / 2 - 0.05):
            yield _Part((x, y, 0), (0.05, 0.05, height))


def _clutter(rng: np.random.Generator, width: float, height: float, count: int) -> Iterator[_Part]:
    for x in rng.uniform(-0.38, 0.38, count) * width:
        across, deep, tall = rng.uniform(0.1, 0.26, 3)
        yield _Part((x, rng.normal(0, 0.04), height), (across, deep, tall), rng.random() < 0.45, own_material=True)


def _table(rng: np.random.Generator, width: float, depth: float) -> Iterator[_Part]:
    height = rng.uniform(0.4, 0.72)
    yield from _legs(width, depth, height)
    yield _Part((0, 0, height), (width, depth, 0.05))
    yield from _clutter(rng, width, height + 0.05, 3)


def _cabinet(rng: np.random.Generator, width: float, depth: float) -> Iterator[_Part]:
    height = rng.uniform(0.6, 1.7)
    yield _Part((0, 0, 0), (width, depth, height))
    yield from _clutter(rng, width, height, 2)


def _shelves(rng: np.random.Generator, width: float, depth: float) -> Iterator[_Part]:
    levels = 0.05 + 0.42 * np.arange(rng.integers(3, 5))
    for x in (-width / 2, width / 2):
        yield _Part((x, 0, 0), (0.04, depth, levels[-1] + 0.04))
    for level in levels:
        yield _Part((0, 0, level), (width, depth, 0.04))
        yield from _clutter(rng, width, level + 0.04, 1)


def _sofa(rng: np.random.Generator, width: float, depth: float) -> Iterator[_Part]:
    yield _Part((0, 0, 0), (width - 0.02, depth - 0.02, 0.42))
    yield _Part((0, 0.09 - depth / 2, 0), (width, 0.18, rng.uniform(0.75, 0.95)))
    for x in (0.05 - width / 2, width / 2 - 0.05):
        yield _Part((x, 0.01, 0), (0.14, depth, 0.6))
    yield _Part((rng.normal(0, 0.1), 0, 0.38), (0.36, 0.2, 0.34), rounded=True, own_material=True)


def _chair(rng: np.random.Generator, width: float, depth: float) -> Iterator[_Part]:
    width, depth = min(width, 0.5), min(depth, 0.5)
    yield from _legs(width, depth, 0.42)
    yield _Part((0, 0, 0.42), (width, depth, 0.05))
    yield _Part((0, 0.02 - depth / 2, 0.47), (width, 0.04, rng.uniform(0.3, 0.45)))


def _picture(rng: np.random.Generator) -> Iterator[_Part]:
    yield _Part((0, 0, rng.uniform(1.0, 1.4)), (rng.uniform(0.4, 0.8), 0.06, rng.uniform(0.35, 0.7)))
