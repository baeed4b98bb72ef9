"""Checked conversions of kernel arguments. `what` names the function and the argument in the error."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError


def numbers(x: Any, what: str) -> NDArray[np.float64]:
    """`x` as float64, with NaN for missing. Text is refused, even where it looks like a number."""
    try:
        array = np.asarray(x)
        if array.dtype.kind in "biuf" or not any(isinstance(item, str) for item in array.flat):
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers of one shape") from error
    raise InputError(f"{what} must be numbers, not text")


def finite(x: Any, what: str) -> NDArray[np.float64]:
    array = numbers(x, what)
    if not np.isfinite(array).all():
        raise InputError(f"{what} holds a missing or infinite value")
    return array


def whole(x: Any, what: str, least: int) -> int:
    if not isinstance(x, int | float | np.integer) or x % 1 or x < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {x!r}")
    return int(x)


def paired(x: Any, y: Any, what: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The rows in which both columns are finite."""
    x, y = numbers(x, f"{what}: x"), numbers(y, f"{what}: y")
    if x.shape != y.shape:
        raise InputError(f"{what}: x and y must have the same rows, but their shapes are {x.shape} and {y.shape}")
    kept = np.isfinite(x) & np.isfinite(y)
    return x[kept], y[kept]


def by_arm(x: Any, y: Any, what: str) -> list[tuple[str, float, float]]:
    """(arm, x, y) from two values over the same arms."""
    if not (isinstance(x, Mapping) and isinstance(y, Mapping) and x.keys() == y.keys()):
        raise InputError(f"{what}: needs two values over the same arms, each written as `x over ARMS`")
    points = {arm: finite([x[arm], y[arm]], f"{what}: arm {arm}") for arm in x}
    if any(point.ndim != 1 for point in points.values()):
        raise InputError(f"{what}: needs one number an arm; reduce the rows first, as in `mean(x on COHORT)`")
    return [(str(arm), float(first), float(second)) for arm, (first, second) in points.items()]
