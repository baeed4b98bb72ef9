"""Project the Gaussians into every view, and append each to the list of every tile that its box touches."""

import math

import triton
import triton.language as tl

from .lanes import equal_lanes, from_lane, store_four
from .layout import BLOCKS, COUNTER, LANES, LONG_LIST, LONG_LISTS, OVERFLOW, POOLS, RECORD, TILE, constant
from .leaves import colour, project, reach
from .state import block_address, load_camera, load_gaussians

HALF_LOG2_E = constant(math.log2(math.e) / 2)
APPENDS = constant(2)  # atomics that a lane has in flight
AGGREGATE = constant(True)


@triton.jit
def _tile_span(centre: tl.tensor, half: tl.tensor, size: tl.tensor, visible: tl.tensor) -> tl.tuple:
    """Along one axis: the first tile, and how many, that hold a pixel within `half` of the centre."""
    low, high = tl.maximum(tl.ceil(centre - half), 0.0), tl.minimum(tl.floor(centre + half), size - 1.0)
    inside = visible & (low <= high)
    first = tl.where(inside, low, 0.0).to(tl.uint32) // TILE
    last = tl.where(inside, high, 0.0).to(tl.uint32) // TILE
    return first.to(tl.int32), tl.where(inside, last - first + 1, 0).to(tl.int32)


@triton.jit
def _owner(ends: tl.tensor, pair: tl.tensor) -> tl.tensor:
    """The lane whose range of pairs holds `pair`, by bisection."""
    owner = tl.zeros((LANES,), tl.int32)
    for level in tl.static_range(4, -1, -1):
        owner += tl.where(from_lane(ends, owner + ((1 << level) - 1)) <= pair, 1 << level, 0)
    return owner


@triton.jit
def _append(lists: tl.tuple, boxes: tl.tuple, z: tl.tensor, total: tl.tensor, tiles_across: tl.tensor) -> None:
    """The warp's (Gaussian, tile) pairs are dealt out evenly to its lanes, however unequal the boxes are."""
    keys, starts, counts, long_lists, status = lists
    corners, widths, begins, ends = boxes
    lane = tl.arange(0, LANES)
    for dealt in range(0, total, APPENDS * LANES):
        claims = ()
        for turn in tl.static_range(APPENDS):
            pair = dealt + turn * LANES + lane
            real = pair < total
            owner = _owner(ends, pair)
            within, width = (pair - from_lane(begins, owner)).to(tl.uint32), from_lane(widths, owner)
            row = (within // tl.maximum(width, 1).to(tl.uint32)).to(tl.int32)
            tile = tl.where(real, from_lane(corners, owner) + within.to(tl.int32) + row * (tiles_across - width), -1)
            # Neighbouring Gaussians mostly share tiles, so one lane claims room for all that want the same list.
            if AGGREGATE:
                leader, rank, size = equal_lanes(tile)
            else:
                leader, rank, size = lane, 0, 1
            claimed = tl.atomic_add(counts + tile * COUNTER, size, real & (lane == leader), sem="relaxed")
            room = (tl.load(starts + tile, real, 0), tl.load(starts + tile + 1, real, 0))
            claims += ((real, owner, tile, leader, rank, claimed, room),)
        for turn in tl.static_range(APPENDS):
            real, owner, tile, leader, rank, claimed, room = claims[turn]
            position = from_lane(claimed, leader) + rank
            depth = from_lane(z, owner).to(tl.uint32, bitcast=True).to(tl.int64)
            key = (depth << 32) | (tl.program_id(0) * LANES + owner).to(tl.uint32).to(tl.int64)
            fits = position < room[1] - room[0]
            tl.store(keys + (room[0] + position), key, real & fits)
            tl.store(status + OVERFLOW + 0 * lane, 1, real & ~fits)
            now_long = real & (position == LONG_LIST)
            entry = tl.atomic_add(status + LONG_LISTS + 0 * lane, 1, now_long, sem="relaxed")
            tl.store(long_lists + entry, tile, now_long)


@triton.jit
def _store_record(address: tl.tensor, splat: tl.tuple, rgb: tl.tuple, slots: tl.tuple, mask: tl.tensor) -> None:
    """log2(alpha) = log2(opacity) - (xx dx + xy dy)^2 - (yy dy)^2: the conic as a sum of squares."""
    u, v, z, conic, half_height, opacity = splat
    xx = tl.sqrt(HALF_LOG2_E * conic[0])
    xy, yy = HALF_LOG2_E * conic[1] / xx, tl.sqrt(HALF_LOG2_E * reach(opacity)) / half_height
    origin, width = slots[0].to(tl.float32, bitcast=True), slots[1].to(tl.float32, bitcast=True)
    store_four(address, (u, v, xx, xy), mask)
    store_four(address + 4, (yy, tl.log2(opacity), origin, width), mask)
    store_four(address + 8, (rgb[0], rgb[1], rgb[2], z), mask)


@triton.jit(do_not_specialize=["views", "height", "width", "pool_size", "training"])
def project_and_bin(
    state: tl.tensor,
    status: tl.tensor,
    cameras: tl.tensor,
    records: tl.tensor,
    keys: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    long_lists: tl.tensor,
    pools: tl.tensor,
    slot_ranges: tl.tensor,
    views: int,
    height: int,
    width: int,
    pool_size: int,
    training: int,
) -> None:
    """A warp a block of Gaussians. The counts are exact even when a list or a pool overflows."""
    if tl.program_id(0) >= tl.load(status + BLOCKS):
        return
    lane = tl.arange(0, LANES)
    tiles_across, tiles_down = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    mean, axes, opacity, sh = load_gaussians(block_address(state))
    for view in range(views):
        camera = load_camera(cameras, view)
        visible, u, v, z, conic, half_width, half_height = project(mean, axes, opacity, camera)
        left, across = _tile_span(u, half_width, width, visible)
        top, down = _tile_span(v, half_height, height, visible)
        pairs = across * down
        total = tl.sum(pairs)
        index = (view * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * LANES + lane
        first_slot = tl.zeros((LANES,), tl.int32)
        if total > 0:
            pool = (tl.program_id(0) + view) % POOLS
            claims = lane < training
            taken = tl.atomic_add(pools + pool * COUNTER + 0 * lane, total.to(tl.int64), claims, sem="relaxed")
            rgb = colour(mean, sh, camera)
            ends = tl.cumsum(pairs, 0)
            corner = (view * tiles_down + top) * tiles_across + left
            lists = (keys, starts, counts, long_lists, status)
            _append(lists, (corner, across, ends - pairs, ends), z, total, tiles_across)
            tl.store(status + OVERFLOW + 0 * lane, 1, claims & (taken + total > pool_size))
            first_slot = pool * pool_size + from_lane(taken.to(tl.int32), 0) + ends - pairs
            splat, slots = (u, v, z, conic, half_height, opacity), (first_slot - top * across - left, across)
            _store_record(records + index * RECORD, splat, rgb, slots, pairs > 0)
        if training:
            tl.store(slot_ranges + index, (pairs.to(tl.int64) << 32) | first_slot.to(tl.uint32).to(tl.int64))
