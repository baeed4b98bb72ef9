"""Values to safetensors bytes and back. Plain data needs no code to load; anything else is pickled."""

import json
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from ..errors import RunError

# The structure is a tensor too: safetensors writes its own metadata in random order.
STRUCTURE = "structure"


class PickledError(Exception):
    """Loading this value would run code from the record."""


def encode(value: Any) -> bytes:
    tensors: dict[str, NDArray[Any]] = {}

    def tensor(array: NDArray[Any]) -> str:
        tensors[name := str(len(tensors))] = np.ascontiguousarray(array)
        return name

    def describe(item: Any) -> Any:
        if item is None or type(item) in (bool, int, float, str):
            return item
        if type(item) in (list, tuple):
            return {type(item).__name__: [describe(each) for each in item]}
        if type(item) is dict:
            return {"dict": [[describe(key), describe(each)] for key, each in item.items()]}
        if isinstance(item, np.number | np.bool_) and item.dtype.kind in "biuf":
            return {"scalar": tensor(item.reshape(1))}
        if isinstance(item, np.str_):
            return str(item)
        if type(item) is np.ndarray and (found := array(item)):
            return {**found, "shape": item.shape}
        try:
            return {"pickle": tensor(np.frombuffer(pickle.dumps(item, protocol=5), np.uint8))}
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            fix = "return arrays, plain data, or an object that can be pickled"
            raise RunError(f"a {type(item).__name__} cannot be stored: {error}", fix) from None

    def array(item: NDArray[Any]) -> dict[str, Any] | None:
        if item.dtype.names:
            return {"columns": [[name, describe(item[name])] for name in item.dtype.names]}
        if item.dtype.kind == "U":
            return {"strings": item.ravel().tolist()}
        if item.dtype != object:
            return {"array": tensor(item)} if item.dtype.kind in "biuf" and item.dtype.itemsize <= 8 else None
        flat = item.ravel().tolist()
        if not set(map(type, flat)) <= {str, type(None)}:
            return {"objects": [describe(each) for each in flat]}
        codes = {text: code for code, text in enumerate(dict.fromkeys(flat))}
        return {"texts": list(codes), "codes": tensor(np.fromiter(map(codes.__getitem__, flat), np.int32, len(flat)))}

    structure = json.dumps(describe(value)).encode()
    return save(tensors | {STRUCTURE: np.frombuffer(structure, np.uint8)})


def decode(data: bytes, *, unpickle: bool) -> Any:
    tensors = load(data)

    def rebuild(item: Any) -> Any:
        match item:
            case {"list": items}:
                return [rebuild(each) for each in items]
            case {"tuple": items}:
                return tuple(rebuild(each) for each in items)
            case {"dict": pairs}:
                return {rebuild(key): rebuild(each) for key, each in pairs}
            case {"scalar": name}:
                return tensors[name][0]
            case {"array": name, "shape": shape}:
                return tensors[name].reshape(shape)
            case {"strings": strings, "shape": shape}:
                return np.array(strings, dtype=str).reshape(shape)
            case {"texts": texts, "codes": name, "shape": shape}:
                return np.array(texts, dtype=object)[tensors[name]].reshape(shape)
            case {"objects": items, "shape": shape}:
                return np.fromiter(map(rebuild, items), object, len(items)).reshape(shape)
            case {"columns": columns, "shape": shape}:
                return record_array({name: rebuild(column) for name, column in columns}, tuple(shape))
            case {"pickle": name}:
                if not unpickle:
                    raise PickledError
                return pickle.loads(tensors[name].tobytes())
        return item

    return rebuild(json.loads(tensors[STRUCTURE].tobytes()))


def record_array(columns: dict[str, NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
    records = np.empty(shape, [(name, column.dtype, column.shape[len(shape) :]) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records
