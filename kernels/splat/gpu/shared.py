"""A warp's shared memory, which Triton does not offer, addressed in 32-bit words.

Lanes see each other's words only after a `tl.debug_barrier()`. The interpreter runs one program at a time, so there a
plain buffer stands in.
"""

import triton
import triton.language as tl

from .layout import CHUNK, INTERPRETED, LANES, PIXELS, constant

RUN_KEYS = constant(16)  # keys that a lane holds while a run is sorted
RUN = LANES * RUN_KEYS
CHANNEL_STRIDE = LANES + 4  # staggers the pixels over the banks

# The first word of each area.
PIXEL_AREA = constant(0)  # four words for each pixel, and for a blank one after them
GRADIENT_AREA = PIXEL_AREA + 4 * (PIXELS + 1)  # the loss's gradients by each pixel's four channels
RUN_AREA = GRADIENT_AREA + 4 * PIXELS  # a run's keys, and then their sorted low words
CHUNK_AREA = RUN_AREA + 2 * RUN  # the low words of the next chunk's keys
CHANNEL_AREA = CHUNK_AREA + CHUNK  # each pixel's partial channel sums
WORDS = CHANNEL_AREA + CHANNEL_STRIDE * (PIXELS + 1)
# The backward pass reuses the last three, for a row of each Gaussian in its chunk.
ROW_AREA, ROW = RUN_AREA, constant(12)

_ALLOCATE = constant(f"{{ .shared .align 16 .b32 words[{int(WORDS)}]; mov.u32 $0, words; }}")


@triton.jit
def allocate(stand_in: tl.tensor) -> tl.tensor:
    """The first word's address, in every lane."""
    first = stand_in if INTERPRETED else tl.inline_asm_elementwise(_ALLOCATE, "=r", [], tl.int32, False, 1) >> 2
    return first + tl.zeros((LANES,), tl.int32)
