"""Cell-by-cell operations on values with a mask of missing cells. Constants and data share this code."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_] | None  # None: nothing is missing
Masked = tuple[Array, Mask]

EXACT_INTEGERS = 2**53

ARITHMETIC: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negate": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "min": np.minimum,
    "max": np.maximum,
}
COMPARISONS: dict[str, Callable[..., Array]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
LOGIC = ("and", "or", "not")
_KEEPS_INTEGERS = ("+", "-", "*", "^", "negate", "abs", "min", "max")
_MAKES_INTEGERS = ("floor", "ceil", "round")


class OperandError(Exception):
    """A kernel's result turned out to be of a kind that the operation does not take."""


def both(a: Mask, b: Mask) -> Mask:
    return b if a is None else a if b is None else a & b


def finite(values: Array) -> Mask:
    if values.dtype.kind != "f":
        return None
    mask: NDArray[np.bool_] = np.isfinite(values)
    return None if mask.all() else mask


def scalar(value: object) -> Masked:
    if value is None:
        return np.array(np.nan), np.array(False)
    return np.array(value, dtype=object if isinstance(value, str) else None), None


def numbers(operand: Masked, operation: str) -> Array:
    values, valid = operand
    if values.dtype.kind in "biuf":
        return values
    if _all_missing(operand):
        return np.zeros(values.shape)
    found = (values if valid is None else values[np.broadcast_to(valid, values.shape)]).flat[0]
    raise OperandError(f"`{operation}` needs numbers, but got {found!r:.60}")


def flags(operand: Masked, operation: str) -> NDArray[np.bool_]:
    if operand[0].dtype.kind != "b" and not _all_missing(operand):
        raise OperandError(f"`{operation}` needs true or false, but got {operand[0].flat[0]!r:.60}")
    return operand[0].astype(bool, copy=False)


def apply(name: str, operands: Sequence[Masked]) -> Masked:
    """The operands must broadcast. The mask that comes back broadcasts to the values."""
    if name in ARITHMETIC:
        return _arithmetic(name, operands)
    if name in COMPARISONS:
        return _compare(name, operands)
    if name in LOGIC:
        return _logic(name, operands)
    values, valid = operands[0]
    known = np.ones(values.shape, bool) if valid is None else np.broadcast_to(valid, values.shape)
    if name == "missing":
        return ~known, None
    if name == "default":
        return _choose((known, None), *operands)
    return _choose(*operands)


def _all_missing(operand: Masked) -> bool:
    return operand[0].size == 0 or (operand[1] is not None and not operand[1].any())


def _arithmetic(name: str, operands: Sequence[Masked]) -> Masked:
    arrays = [numbers(operand, name) for operand in operands]
    with np.errstate(all="ignore"):
        result = np.asarray(ARITHMETIC[name](*arrays, dtype=np.float64))
    valid = reduce(both, (valid for _, valid in operands), finite(result))
    # Kernels tell 3 from 3.0, so whole numbers stay whole.
    whole = name in _MAKES_INTEGERS or (name in _KEEPS_INTEGERS and all(array.dtype.kind == "i" for array in arrays))
    if whole and valid is None and (np.abs(result) < EXACT_INTEGERS).all() and (result == np.rint(result)).all():
        return result.astype(np.int64), None
    return result, valid


def _compare(name: str, operands: Sequence[Masked]) -> Masked:
    valid = both(operands[0][1], operands[1][1])
    if any(map(_all_missing, operands)):
        return np.zeros(np.broadcast_shapes(*(values.shape for values, _ in operands)), bool), valid
    if not _same_kind(*operands):
        raise OperandError(f"`{name}` compares text with a number, which would never be equal")
    sides = [
        values if mask is None or values.dtype != object else np.where(mask, values, "") for values, mask in operands
    ]
    if any(side.dtype.kind not in "biuf" and not isinstance(side.flat[0], str) for side in sides):
        raise OperandError(f"`{name}` compares numbers or text, but got another kind of object")
    return np.asarray(COMPARISONS[name](*sides)), valid


def _same_kind(a: Masked, b: Masked) -> bool:
    return (a[0].dtype == object) == (b[0].dtype == object) or _all_missing(a) or _all_missing(b)


def _logic(name: str, operands: Sequence[Masked]) -> Masked:
    sides = [flags(operand, name) for operand in operands]
    if name == "not":
        return np.asarray(~sides[0]), operands[0][1]
    masks = [mask for _, mask in operands]
    deciding = name == "or"  # one known operand of this value settles the result
    settles = [
        side == deciding if mask is None else (side == deciding) & mask for side, mask in zip(sides, masks, strict=True)
    ]
    settled = np.asarray(settles[0] | settles[1])
    known = both(*masks)
    return np.asarray(settled == deciding), None if known is None else np.asarray(known | settled)


def _choose(condition: Masked, then: Masked, otherwise: Masked) -> Masked:
    if not _same_kind(then, otherwise):
        raise OperandError("one branch is text and the other a number")
    picks = flags(condition, "if")
    values = np.where(picks, then[0], otherwise[0])
    if then[1] is None and otherwise[1] is None:
        return values, condition[1]
    masks = [True if mask is None else mask for _, mask in (then, otherwise)]
    return values, both(condition[1], np.where(picks, *masks))
