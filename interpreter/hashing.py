"""SHA-256 of bytes, files and JSON values."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def of_json(value: object) -> str:
    return of_bytes(canonical(value))


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def python_source(source: bytes) -> bytes:
    """Git may change line ends, which Python does not read."""
    return source.replace(b"\r\n", b"\n")


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """A folder's files, less the hidden ones and Python's caches. Links are followed, as a kernel would follow them."""
    if folder.resolve() not in above:
        for path in sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name != "__pycache__"):
            if path.is_dir():
                yield from files_under(path, above | {folder.resolve()})
            elif path.is_file():
                yield path


def of_path(path: Path) -> str:
    if not path.is_dir():
        return of_file(path)
    return of_json({file.relative_to(path).as_posix(): of_file(file) for file in files_under(path)})
