"""Project a block of Gaussians into every view, and append each to the list of every tile that its box touches."""

import triton
import triton.language as tl

from .lanes import add_each, any_lane, equal_lanes, from_lane, zeros
from .layout import LANES, LIST, OVERFLOW, POOL, POOLS, QUADRANTS, RECORD, TILE, WORD, constant
from .leaves import colour, project
from .memory import store_row
from .sort import split_key
from .splats import store_record
from .state import load_camera

APPENDS = constant(4)  # atomics that a lane has in flight


@triton.jit
def _span(centre: tl.tensor, half: tl.tensor, size: tl.tensor, visible: tl.tensor) -> tl.tuple:
    """Along one axis, the tiles with a pixel within `half` of the centre: the first, how many, and their `halves`.

    Counted in half tiles from the first tile, the span begins at `halves & 1` and ends at `halves >> 1`.
    """
    low, high = tl.maximum(tl.ceil(centre - half), 0.0), tl.minimum(tl.floor(centre + half), size - 1.0)
    inside = visible & (low <= high)
    first, last = tl.where(inside, low, 0.0).to(tl.int32) >> 1, tl.where(inside, high, 0.0).to(tl.int32) >> 1
    last -= first & -2
    return first >> 1, tl.where(inside, (last >> 1) + 1, 0), 2 * last + (first & 1)


@triton.jit
def _halves_touched(halves: tl.tensor, tile: tl.tensor, SECOND: tl.constexpr) -> tl.tensor:
    """1 if the span touches this tile's first half, plus SECOND if it touches the second."""
    return tl.where(2 * tile >= halves & 1, 1, 0) + tl.where(2 * tile < halves >> 1, SECOND, 0)


@triton.jit
def _owners(ends: tl.tensor, pairs: tl.tuple) -> tl.tuple:
    """For each of the pairs, the lane whose range holds it, by bisection."""
    owners = zeros(APPENDS, tl.int32)
    for level in tl.static_range(4, -1, -1):
        steps = ()
        for turn in tl.static_range(APPENDS):
            steps += (tl.where(from_lane(ends, owners[turn] + ((1 << level) - 1)) <= pairs[turn], 1 << level, 0),)
        owners = add_each(owners, steps)
    return owners


@triton.jit
def _tile_and_key(boxes: tl.tuple, owner: tl.tensor, pair: tl.tensor, tiles_across: tl.tensor) -> tl.tuple:
    box: tl.tuple = ()
    for part in tl.static_range(len(boxes)):
        box += (from_lane(boxes[part], owner),)
    begin, corner, halves_across, halves_down, depth = box
    width = (halves_across >> 2) + 1
    row = ((pair - begin).to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)
    column = pair - begin - row * width
    quadrants = _halves_touched(halves_across, column, 2) * _halves_touched(halves_down, row, 4)
    key = ((tl.program_id(0) * LANES + owner) << QUADRANTS) + quadrants, depth
    return corner + row * tiles_across + column, key


@triton.jit
def _append(keys: tl.tensor, lists: tl.tensor, boxes: tl.tuple, ends: tl.tensor, tiles_across: tl.tensor) -> tl.tensor:
    """Deal the (Gaussian, tile) pairs evenly to the lanes, however unequal the boxes. Says where one had no room.

    Each stage is done for all turns before the next, so that their latencies overlap.
    """
    lane, total, refused = tl.arange(0, LANES), tl.max(ends), tl.zeros((LANES,), tl.int1)
    for dealt in range(0, total, APPENDS * LANES):
        pairs, entries, groups, answers = (), (), (), ()
        for turn in tl.static_range(APPENDS):
            pairs += (dealt + turn * LANES + lane,)
        owners = _owners(ends, pairs)
        for turn in tl.static_range(APPENDS):
            entries += (_tile_and_key(boxes, owners[turn], pairs[turn], tiles_across),)
        # Neighbours mostly share tiles, so one lane asks for all that want room in a list.
        for turn in tl.static_range(APPENDS):
            groups += (equal_lanes(tl.where(pairs[turn] < total, entries[turn][0], -1)),)
        for turn in tl.static_range(APPENDS):
            leader, _, size = groups[turn]
            word, asks = lists + entries[turn][0].to(tl.int64) * LIST, (pairs[turn] < total) & (lane == leader)
            answers += (split_key(tl.atomic_add(word, size.to(tl.int64), asks, sem="relaxed")),)
        for turn in tl.static_range(APPENDS):
            leader, rank, _ = groups[turn]
            position = (from_lane(answers[turn][0], leader) + rank).to(tl.uint32, bitcast=True)
            fits = position < from_lane(answers[turn][1], leader).to(tl.uint32, bitcast=True)
            store_row(keys + position.to(tl.int64), entries[turn][1], (pairs[turn] < total) & fits)
            refused |= (pairs[turn] < total) & ~fits
    return refused


@triton.jit
def project_and_bin(
    gaussians: tl.tuple, status: tl.tensor, cameras: tl.tensor, outputs: tl.tuple, sizes: tl.tuple, training: tl.tensor
) -> None:
    """The lists' and pools' counts are exact even when one overflows."""
    records, keys, lists, slot_bases, slot_ends = outputs
    views, height, width, pool_size = sizes
    lane, refused = tl.arange(0, LANES), tl.zeros((LANES,), tl.int1)
    tiles_across, tiles_down = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    mean, axes, opacity, sh = gaussians
    for view in range(views):
        camera = load_camera(cameras, view)
        visible, u, v, z, conic, half_width, half_height = project(mean, axes, opacity, camera)
        left, across, halves_across = _span(u, half_width, width, visible)
        top, down, halves_down = _span(v, half_height, height, visible)
        pairs = across * down
        total, base = tl.sum(pairs), tl.full((LANES,), -1, tl.int32)
        entry = tl.program_id(0).to(tl.int64) * views + view
        if total > 0:
            # A block's slots have whole words of marks, so that it can clear them.
            pool, room = (tl.program_id(0) + view) % POOLS, (tl.cdiv(total, WORD) * WORD).to(tl.int64)
            # Only lane 0 asks. With one address for all lanes, the assembler would wait here to share the answer.
            taken = tl.atomic_add(status + POOL * (pool + 1) + lane, room, lane < training, sem="relaxed")
            rgb, ends = colour(mean, sh, camera), tl.cumsum(pairs, 0)
            corners, depths = (view * tiles_down + top) * tiles_across + left, z.to(tl.int32, bitcast=True)
            boxes = ends - pairs, corners, halves_across, halves_down, depths
            refused |= _append(keys, lists, boxes, ends, tiles_across)
            refused |= (lane < training) & (taken + room > pool_size)
            base = pool * pool_size + from_lane(taken.to(tl.int32), 0)
            record = records + ((tl.num_programs(0).to(tl.int64) * view + tl.program_id(0)) * LANES + lane) * RECORD
            slots = base + ends - pairs - top * across - left, across
            store_record(record, (u, v, z, conic, half_height, opacity), rgb, slots)
            tl.store(slot_ends + entry * LANES + lane, ends)
        tl.store(slot_bases + entry + 0 * lane, base, lane == 0)
    if any_lane(refused):
        tl.store(status + OVERFLOW, 1)
