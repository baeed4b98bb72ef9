"""Get a file through the gate, and decode the two kinds of frame file. No message quotes a file's content."""

from io import BytesIO
from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .base import DataFile, Reader


def read_bytes(read: Reader, file: DataFile, what: str) -> bytes:
    try:
        return read(file)
    except FileNotFoundError:
        raise InputError(f"{what} {file.path} does not exist") from None
    except OSError as error:
        raise InputError(f"{what} {file.path} cannot be read: {error.strerror or error}") from None


def read_rgb(read: Reader, file: DataFile, size: tuple[int, int], where: str) -> NDArray[np.uint8]:
    from PIL import Image  # a study of tables never needs it

    what = f"{where}: the colour image"
    data = read_bytes(read, file, what)
    try:
        with Image.open(BytesIO(data), formats=["PNG"]) as image:
            shape, mode = (image.height, image.width), image.mode
            if (shape, mode) == (size, "RGB"):
                return np.asarray(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError(f"{what} {file.path} is damaged or is not a PNG file") from None
    _check_shape(shape, size, f"{what} {file.path}")
    raise InputError(f"{what} {file.path} has the mode {mode}, but must be 8-bit RGB")


def read_depth(read: Reader, file: DataFile, size: tuple[int, int], where: str) -> NDArray[np.float32]:
    what = f"{where}: the depth map"
    data = read_bytes(read, file, what)
    try:
        depth = np.lib.format.read_array(BytesIO(data), allow_pickle=False)
    except (ValueError, SyntaxError, TokenError, MemoryError):
        raise InputError(f"{what} {file.path} is damaged or is not a .npy file of numbers") from None
    _check_shape(depth.shape, size, f"{what} {file.path}")
    if depth.dtype.type is not np.float32:
        raise InputError(f"{what} {file.path} has the dtype {depth.dtype}, but must be float32 ray distance in metres")
    return np.ascontiguousarray(depth, dtype=np.float32)


def _check_shape(shape: tuple[int, ...], size: tuple[int, int], what: str) -> None:
    if shape != size:
        raise InputError(f'{what} has the shape {list(shape)}, but the manifest\'s "image_size" is {list(size)}')
