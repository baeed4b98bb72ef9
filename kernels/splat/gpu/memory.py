"""Loads and stores of one, two or four adjacent 32-bit words for each lane, each in one instruction.

An address is a pointer, or a word's number in shared memory. With `tl.load` and `tl.store` in their place, Triton's
search for a coalesced layout would take most of the compile time.
"""

import triton
import triton.language as tl

from .layout import INTERPRETED, LANES


@triton.constexpr_function
def _load_ptx(width: int, is_global: bool, masked: bool) -> str:
    words, space = [f"${index}" for index in range(width)], "global" if is_global else "shared"
    cleared, vector = "".join(f"mov.b32 {word}, 0; " for word in words), f".v{width}" * (width > 1)
    load = f"ld.{space}{vector}.b32 {{{', '.join(words)}}}, [${width}]"
    return f"{{ .reg .pred p; setp.ne.b32 p, ${width + 1}, 0; {cleared} @p {load}; }}" if masked else f"{load};"


@triton.constexpr_function
def _store_ptx(width: int, is_global: bool) -> str:
    words, space = ", ".join(f"${3 + index}" for index in range(width)), "global" if is_global else "shared"
    return f"{{ .reg .pred p; setp.ne.b32 p, $2, 0; @p st.{space}{f'.v{width}' * (width > 1)}.b32 [$1], {{{words}}}; }}"


@triton.constexpr_function
def _constraints(outputs: int, is_global: bool, inputs: int) -> str:
    return "=r," * outputs + ("l,r" if is_global else "r,r") + ",r" * inputs


@triton.jit
def _operands(address: tl.tensor, mask: tl.tensor) -> tl.tuple:
    wanted = tl.full((LANES,), 1, tl.int32) if mask is None else mask.to(tl.int32)
    return address.to(tl.int64) if address.dtype.is_ptr() else 4 * address, wanted


@triton.jit
def load_row(address: tl.tensor, WIDTH: tl.constexpr, dtype: tl.constexpr, mask: tl.tensor = None) -> tl.tuple:
    """Zeros where the mask is false."""
    operands, row = _operands(address + tl.zeros((LANES,), tl.int32), mask), ()
    if INTERPRETED:
        for index in tl.static_range(WIDTH):
            row += (tl.load(operands[0].to(tl.pointer_type(dtype)) + index, operands[1] != 0, 0),)
    else:
        ptx: tl.constexpr = _load_ptx(WIDTH, address.dtype.is_ptr(), mask is not None)
        constraints: tl.constexpr = _constraints(WIDTH, address.dtype.is_ptr(), 0)
        words = tl.inline_asm_elementwise(
            ptx, constraints, operands, (tl.int32, tl.int32, tl.int32, tl.int32)[:WIDTH], False, 1
        )
        for index in tl.static_range(WIDTH):
            row += (words[index].to(dtype, bitcast=True),)
    return row


@triton.jit
def store_row(address: tl.tensor, row: tl.tuple, mask: tl.tensor = None) -> None:
    operands = _operands(address, mask)
    if INTERPRETED:
        for index in tl.static_range(len(row)):
            tl.store(address.to(tl.pointer_type(row[index].dtype)) + index, row[index], operands[1] != 0)
    else:
        ptx: tl.constexpr = _store_ptx(len(row), address.dtype.is_ptr())
        constraints: tl.constexpr = _constraints(1, address.dtype.is_ptr(), len(row))
        tl.inline_asm_elementwise(ptx, constraints, operands + row, tl.int32, False, 1)


@triton.jit
def load_floats(address: tl.tensor, COUNT: tl.constexpr, WIDTH: tl.constexpr, STRIDE: tl.constexpr) -> tl.tuple:
    """COUNT floats, in rows that begin STRIDE words apart."""
    values = ()
    for row in tl.static_range(COUNT // WIDTH):
        values += load_row(address + row * STRIDE, WIDTH, tl.float32)
    return values


@triton.jit
def prefetch(address: tl.tensor, mask: tl.tensor) -> None:
    """Start bringing each lane's memory into the L2 cache."""
    if not INTERPRETED:
        ptx: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; }"
        tl.inline_asm_elementwise(ptx, "=r,l,r", _operands(address, mask), tl.int32, False, 1)
